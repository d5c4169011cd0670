/* An open checkpoint store: what every use case works on. Threads may share it. */
#ifndef CHECKPOINT_STORE_H
#define CHECKPOINT_STORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* The fields are set when the store opens and never change. */
struct store {
    struct budget *budget;
    struct storage *storage;
    struct index *index;             /* The storage's. */
    struct cache *cache;             /* Models, parsed documents, compiled views and the like. */
    struct keyed_lock *commits;      /* By a version's row number, while it is proven. */
    struct keyed_lock *view_digests; /* By ETag, while a view's SHA-256 is computed. */
    struct patch_cache *patches;
    struct watches *watches;
    struct cleanup_queue *cleanup;
    struct upkeep *upkeep;
    struct hub_digests *hub_digests;
    struct inventory_thread *inventories;
    /* Takes the missing inventories of the run's small versions at once, and wakes the thread for
     * all others. `run` may be NULL. It is a pointer since the catalog may not include upkeep/. */
    void (*catch_up)(struct store *store, const char *run);
    int64_t open_ttl_ms;
    uint64_t hub_file_bytes;
    bool compresses;
};

#endif
