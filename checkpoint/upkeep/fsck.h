/* Verifying a whole store, usually one that was opened read-only. */
#ifndef CHECKPOINT_UPKEEP_FSCK_H
#define CHECKPOINT_UPKEEP_FSCK_H

#include <stdint.h>
#include <stdio.h>

#include "checkpoint/store.h"

/* Checks the index, every record and every blob. Prints a line for each problem and a summary to
 * `report_to`, and counts them in *problems. Fails only if it could not finish checking. */
int fsck_run(struct store *store, FILE *report_to, uint64_t *problems, struct error *err);
/* The same on a store that was opened for repair. It mends the index first and accepts it
 * afterwards, and *problems counts what remains. */
int fsck_repair(struct store *store, FILE *report_to, uint64_t *problems, struct error *err);

#endif
