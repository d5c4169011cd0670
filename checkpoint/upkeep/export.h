/* Writing a version's original files to a folder, with no server. */
#ifndef CHECKPOINT_UPKEEP_EXPORT_H
#define CHECKPOINT_UPKEEP_EXPORT_H

#include <stdio.h>

#include "checkpoint/store.h"

/* `name` is RUN/VERSION as typed, split at its last slash; VERSION is any reference. Each file
 * written is named on `report`. No file is overwritten. A damaged file is left out and the others
 * are still written; the call then fails with ERROR_DAMAGED. */
int export_run(struct store *store, const char *name, const char *folder, FILE *report,
               struct error *err);

#endif
