#include "checkpoint/upkeep/upkeep.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/mem.h"
#include "checkpoint/export/patch/patch_cache.h"
#include "checkpoint/upkeep/state.h"
#include "storage/blobs/reader.h"
#include "storage/collector.h"
#include "storage/index/audit.h"
#include "storage/reads.h"
#include "storage/soundness.h"

enum {
    MINUTE_MS = 60 * 1000,
    COLLECTION_EVERY_MS = MINUTE_MS,
    /* After an upload was refused for space. Its own blobs are garbage by then. */
    PRESSED_COLLECTION_MS = 5000,
    SWEEP_EVERY_MS = 24 * 60 * MINUTE_MS,
    FIRST_SLOW_SCRUB_MS = 10 * MINUTE_MS, /* After a restart, readers get the disk first. */
};

int upkeep_new(struct upkeep **out, struct error *err)
{
    struct upkeep *upkeep = mem_alloc(1, sizeof *upkeep, err);

    if (!upkeep)
        return -1;
    pthread_mutex_init(&upkeep->collector, NULL);
    pthread_mutex_init(&upkeep->compressor, NULL);
    pthread_mutex_init(&upkeep->results_lock, NULL);
    upkeep->collection_due = clock_steady_ms() + COLLECTION_EVERY_MS;
    upkeep->compression_due = clock_steady_ms() + MINUTE_MS;
    upkeep->slow_scrub_due = clock_steady_ms() + FIRST_SLOW_SCRUB_MS;
    upkeep->complained_at = clock_steady_ms() - MINUTE_MS;
    upkeep->wall_offset = clock_now_ms() - clock_steady_ms();
    *out = upkeep;
    return 0;
}

void upkeep_free(struct upkeep *upkeep)
{
    if (!upkeep)
        return;
    upkeep->stopping = true;
    pool_free(upkeep->compression_thread);
    json_decref(upkeep->last_collection);
    json_decref(upkeep->last_compression);
    json_decref(upkeep->last_scrub);
    pthread_mutex_destroy(&upkeep->results_lock);
    pthread_mutex_destroy(&upkeep->compressor);
    pthread_mutex_destroy(&upkeep->collector);
    free(upkeep);
}

void upkeep_stop(struct store *store)
{
    store->upkeep->stopping = true;
}

int upkeep_check_stop(const struct upkeep *upkeep, struct error *err)
{
    return upkeep->stopping ? error_set(err, ERROR_UNAVAILABLE, "the server is shutting down") : 0;
}

void upkeep_record(struct upkeep *upkeep, json_t **place, json_t *result)
{
    pthread_mutex_lock(&upkeep->results_lock);
    json_decref(*place);
    *place = result;
    pthread_mutex_unlock(&upkeep->results_lock);
}

/* A lasting failure would otherwise fill the log at every tick. */
static void complain(struct upkeep *upkeep, const char *job, const struct error *err)
{
    if (upkeep->stopping || clock_steady_ms() - upkeep->complained_at < MINUTE_MS)
        return;
    upkeep->complained_at = clock_steady_ms();
    log_message(LOG_ERROR, "%s failed: %s", job, err->message);
}

static bool collection_is_due(struct store *store, int64_t now)
{
    struct upkeep *upkeep = store->upkeep;

    if (!collector_is_needed(store->storage))
        upkeep->pressure_since = 0;
    else if (upkeep->pressure_since == 0)
        upkeep->pressure_since = now;
    return now >= upkeep->collection_due ||
           (upkeep->pressure_since != 0 && now - upkeep->pressure_since >= PRESSED_COLLECTION_MS);
}

static int collect_if_due(struct store *store, struct error *err)
{
    struct upkeep *upkeep = store->upkeep;
    int64_t now = clock_steady_ms();
    bool sweep = now >= upkeep->sweep_due;
    uint64_t freed_bytes;
    int rc;

    if (!collection_is_due(store, now) || pthread_mutex_trylock(&upkeep->collector) != 0)
        return 0;
    rc = collect_holding_lock(store, sweep, &freed_bytes, err);
    pthread_mutex_unlock(&upkeep->collector);
    upkeep->pressure_since = 0;
    upkeep->collection_due = clock_steady_ms() + COLLECTION_EVERY_MS;
    if (rc == 0 && sweep)
        upkeep->sweep_due = now + SWEEP_EVERY_MS;
    return rc;
}

void upkeep_tick(struct store *store)
{
    struct upkeep *upkeep = store->upkeep;
    struct error err;

    reads_flush(store->storage);
    patch_cache_trim(store->patches, collector_is_needed(store->storage));
    if (collect_expired(store, &err) < 0)
        complain(upkeep, "expiring open versions", &err);
    if (collect_if_due(store, &err) < 0)
        complain(upkeep, "collection", &err);
    if (compression_start_if_due(store, &err) < 0)
        complain(upkeep, "starting compression", &err);
    if (clock_steady_ms() >= upkeep->slow_scrub_due &&
        scrub_slow_step(store, &upkeep->slow_scrub_due, &err) < 0) {
        upkeep->slow_scrub_due = clock_steady_ms() + MINUTE_MS;
        complain(upkeep, "the background scrub", &err);
    }
}

static json_t *number(uint64_t value)
{
    return json_integer((json_int_t)value);
}

static json_t *describe_job(struct upkeep *upkeep, bool running, const char *progress_name,
                            uint64_t progress, json_t *const *last)
{
    json_t *job = json_object();

    json_put(&job, "running", json_boolean(running));
    json_put(&job, progress_name, number(running ? progress : 0));
    pthread_mutex_lock(&upkeep->results_lock);
    json_put(&job, "last", *last ? json_deep_copy(*last) : json_null());
    pthread_mutex_unlock(&upkeep->results_lock);
    return job;
}

/* Blobs that only deleted versions or other blobs need count against deduplication. */
static json_t *describe_savings(const struct storage_space *space, uint64_t logical_bytes)
{
    uint64_t plain_bytes = space->stored_bytes + space->saved_by_planes +
                           space->saved_by_differences + space->saved_by_casts;
    json_t *saved = json_object();

    json_put(&saved, "deduplication", number(logical_bytes - min_u64(plain_bytes, logical_bytes)));
    json_put(&saved, "planes", number(space->saved_by_planes));
    json_put(&saved, "differences", number(space->saved_by_differences));
    json_put(&saved, "casts", number(space->saved_by_casts));
    return saved;
}

static json_t *describe_compression(struct store *store)
{
    struct upkeep *upkeep = store->upkeep;
    json_t *job = describe_job(upkeep, upkeep->compressing, "freed_bytes",
                               compression_progress(upkeep), &upkeep->last_compression);

    json_put(&job, "enabled", json_boolean(store->compresses));
    return job;
}

int upkeep_status(struct store *store, json_t **out, struct error *err)
{
    struct upkeep *upkeep = store->upkeep;
    bool requested = upkeep->scrubs > 0;
    struct storage_space space;
    struct census census;
    json_t *status;

    if (storage_space(store->storage, &space, err) < 0 ||
        index_census(store->index, &census, err) < 0)
        return -1;
    status = json_object();
    json_put(&status, "logical_bytes", number(census.logical_bytes));
    json_put(&status, "stored_bytes", number(space.stored_bytes));
    json_put(&status, "saved_bytes", describe_savings(&space, census.logical_bytes));
    json_put(&status, "free_bytes", number(space.free_bytes));
    json_put(&status, "max_bytes", space.max_bytes ? number(space.max_bytes) : json_null());
    json_put(&status, "blobs", number(space.blob_count));
    json_put(&status, "damaged_blobs", number(census.damaged_blobs));
    json_put(&status, "index_fault",
             soundness_require(store->storage, err) < 0 ? json_string(err->message) : json_null());
    json_put(&status, "versions", number(census.versions));
    json_put(&status, "open_versions", number(census.open_versions));
    json_put(&status, "collection",
             describe_job(upkeep, upkeep->collecting, "freed_bytes", upkeep->freed_bytes,
                          &upkeep->last_collection));
    json_put(&status, "compression", describe_compression(store));
    json_put(&status, "scrub",
             describe_job(upkeep, requested || upkeep->slow_scrub_running, "checked_bytes",
                          requested ? upkeep->scrubbed_bytes : upkeep->slow_scrub_bytes,
                          &upkeep->last_scrub));
    return json_take(status, out, err);
}

size_t upkeep_idle_blob_bytes(struct store *store)
{
    return blob_idle_bytes(store->storage);
}
