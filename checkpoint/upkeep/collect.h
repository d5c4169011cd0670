/* The collector: it frees what deleted versions and dropped files alone refer to. */
#ifndef CHECKPOINT_UPKEEP_COLLECT_H
#define CHECKPOINT_UPKEEP_COLLECT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "checkpoint/store.h"

/* Expires idle open versions, collects in small transactions, and sweeps objects that no row names.
 * Traffic goes on meanwhile; a second collection waits for the first. A dry run changes nothing and
 * gives the bytes of the blobs that are free to go now. */
int collect_run(struct store *store, bool dry_run, uint64_t *freed_bytes, struct error *err);
/* {"freed_bytes"}, with "kept_by_bucket" if they still take space there. NULL if memory runs out.
 */
json_t *collect_describe(struct store *store, uint64_t freed_bytes);

#endif
