/* Hashing stored blobs again, and naming what the damaged ones belong to. */
#ifndef CHECKPOINT_UPKEEP_SCRUB_H
#define CHECKPOINT_UPKEEP_SCRUB_H

#include <jansson.h>

#include "checkpoint/store.h"

/* Checks every blob, those of one `run`, or those of one `version` of it (any reference); either
 * may be NULL. *out, which the caller ends with json_decref, is {"checked_blobs", "checked_bytes",
 * "damaged": [{"run", "version", "id", "files", "tensors"}]}. Damage is a result, not a failure. */
int scrub_run(struct store *store, const char *run, const char *version, json_t **out,
              struct error *err);

#endif
