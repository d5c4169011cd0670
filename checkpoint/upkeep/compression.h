/* Compressing the versions that need not stay raw, and expanding those that must. */
#ifndef CHECKPOINT_UPKEEP_COMPRESSION_H
#define CHECKPOINT_UPKEEP_COMPRESSION_H

#include "checkpoint/store.h"

/* Does at once, and to the end, all that background work would get to. *freed_bytes is by how much
 * that lowered the stored bytes. A version that fails does not stop the others. */
int compression_run(struct store *store, uint64_t *freed_bytes, struct error *err);

#endif
