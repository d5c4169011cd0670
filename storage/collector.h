/* Freeing what nothing refers to, in steps that are short enough to run between uploads.
 * One thread of a process collects at a time. */
#ifndef STORAGE_COLLECTOR_H
#define STORAGE_COLLECTOR_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "storage/storage.h"

struct collection {
    bool sweep;                    /* Also list every object, to find those that no row names. */
    const atomic_bool *stop;       /* Once true, the collection ends with ERROR_UNAVAILABLE. */
    _Atomic uint64_t *freed_bytes; /* Raised as it goes. */
};

/* It removes nothing, and fails with ERROR_DAMAGED, while the index is not sound. */
int collector_run(struct storage *storage, const struct collection *collection, struct error *err);
/* Its last step alone, which removes the objects that the index has let go of. It may run beside a
 * collection. */
int collector_remove_doomed(struct storage *storage, const atomic_bool *stop, struct error *err);
/* The bytes of the blobs that a collection would free now. */
int collector_measure(struct storage *storage, uint64_t *out, struct error *err);
/* Whether the bucket was seen to keep what a collection removes, as one with versioning does. */
bool collector_bucket_keeps(const struct storage *storage);

/* Whether an upload was refused for want of space since the last collection began. */
bool collector_is_needed(const struct storage *storage);
/* The cheap chores of every tick: it expires versions that were last written before `idle_since`,
 * ends the uploads of replicas that died, updates the witness, and unmaps blobs that nobody reads.
 */
int collector_expire(struct storage *storage, int64_t idle_since, int64_t *expired,
                     struct error *err);

#endif
