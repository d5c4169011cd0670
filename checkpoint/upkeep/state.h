/* The inside of `struct upkeep`, for this folder alone. */
#ifndef CHECKPOINT_UPKEEP_STATE_H
#define CHECKPOINT_UPKEEP_STATE_H

#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/pool.h"
#include "checkpoint/store.h"

struct compression_job {
    struct pool_job job;
    struct store *store;
};

struct upkeep {
    atomic_bool stopping;

    pthread_mutex_t collector; /* Held for a whole collection. */
    atomic_bool collecting;
    _Atomic uint64_t freed_bytes; /* By the collection in progress. */

    pthread_mutex_t compressor; /* Held for a whole pass of compression. */
    atomic_bool compressing;
    _Atomic int64_t compressed_bytes; /* What that pass has taken off the stored bytes. */
    struct pool *compression_thread;  /* NULL until the first pass in the background. */
    struct compression_job compression_job;
    _Atomic int64_t compression_due; /* On the steady clock; never, while the job is under way. */

    atomic_uint scrubs;              /* Requested ones in progress. */
    _Atomic uint64_t scrubbed_bytes; /* By those. */
    atomic_bool slow_scrub_running;  /* A pass of the slow scrub is under way. */
    _Atomic uint64_t slow_scrub_bytes;

    pthread_mutex_t results_lock;
    json_t *last_collection, *last_compression, *last_scrub; /* NULL until there was one. */

    _Atomic int64_t wall_offset;    /* The wall clock less the steady one, when last compared. */
    _Atomic int64_t expiry_resumes; /* On the steady clock. */

    /* The tick's own. Times are on the steady clock. */
    int64_t collection_due, sweep_due, slow_scrub_due, pressure_since;
    int64_t complained_at;
    uint64_t slow_scrub_blobs;
};

/* Takes over `result`, which may be NULL, and puts it in one of the three places above. */
void upkeep_record(struct upkeep *upkeep, json_t **place, json_t *result);
int upkeep_check_stop(const struct upkeep *upkeep, struct error *err);

/* Deletes the open versions that nobody has written to for the store's time to live, and
 * tries again the clean-ups of uploads that failed. */
int collect_expired(struct store *store, struct error *err);
/* The caller holds `collector`. */
int collect_holding_lock(struct store *store, bool sweep, uint64_t *freed_bytes, struct error *err);

/* A pass of compression may take hours, so it has a thread of its own. */
int compression_start_if_due(struct store *store, struct error *err);
uint64_t compression_progress(const struct upkeep *upkeep);

/* One step of the slow scrub. *due is when the next one is, on the steady clock. */
int scrub_slow_step(struct store *store, int64_t *due, struct error *err);

#endif
