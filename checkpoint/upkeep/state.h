/* The inside of `struct upkeep`, for this folder alone. */
#ifndef CHECKPOINT_UPKEEP_STATE_H
#define CHECKPOINT_UPKEEP_STATE_H

#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "checkpoint/store.h"

struct upkeep {
    atomic_bool stopping;

    pthread_mutex_t collector; /* Held for a whole collection. */
    atomic_bool collecting;
    _Atomic uint64_t freed_bytes; /* By the collection in progress. */

    atomic_uint scrubs;              /* Requested ones in progress. */
    _Atomic uint64_t scrubbed_bytes; /* By those. */
    atomic_bool patrolling;          /* A pass of the slow scrub is under way. */
    _Atomic uint64_t patrolled_bytes;

    pthread_mutex_t results_lock;
    json_t *last_collection, *last_scrub; /* NULL until there was one. */

    _Atomic int64_t wall_offset;    /* The wall clock less the steady one, when last compared. */
    _Atomic int64_t expiry_resumes; /* On the steady clock. */

    /* The tick's own. Times are on the steady clock. */
    int64_t collection_due, sweep_due, patrol_due, pressure_since;
    int64_t complained_at;
    uint64_t patrolled_blobs;
};

/* Takes over `result`, which may be NULL, and puts it in one of the two places above. */
void upkeep_record(struct upkeep *upkeep, json_t **place, json_t *result);
int upkeep_check_stop(const struct upkeep *upkeep, struct error *err);

/* Deletes the open versions that nobody has written to for the store's time to live, and
 * tries again the clean-ups of uploads that failed. */
int collect_expired(struct store *store, struct error *err);
/* The caller holds `collector`. */
int collect_holding_lock(struct store *store, bool sweep, uint64_t *freed_bytes, struct error *err);

/* One step of the slow scrub. *due is when the next one is, on the steady clock. */
int scrub_patrol(struct store *store, int64_t *due, struct error *err);

#endif
