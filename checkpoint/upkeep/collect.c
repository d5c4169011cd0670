#include "checkpoint/upkeep/collect.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/metrics.h"
#include "checkpoint/catalog/cleanup_queue.h"
#include "checkpoint/upkeep/state.h"
#include "storage/collector.h"

/* Clocks that drift or are slewed never part by this much between two ticks. */
enum { CLOCK_STEP_MS = 10 * 1000 };

/* A version's last write is stored as wall time, so after a step of that clock its age is unknown.
 * Once the time to live has really passed, every version that looks idle is so. */
static int64_t idle_since(struct store *store)
{
    struct upkeep *upkeep = store->upkeep;
    int64_t now = clock_now_ms(), steady = clock_steady_ms();

    if (imaxabs(now - steady - upkeep->wall_offset) > CLOCK_STEP_MS) {
        upkeep->expiry_resumes = steady + store->open_ttl_ms;
        log_message(LOG_WARN, "the clock was set; no open version expires for one --open-ttl");
    }
    upkeep->wall_offset = now - steady;
    return steady < upkeep->expiry_resumes ? INT64_MIN : now - store->open_ttl_ms;
}

int collect_expired(struct store *store, struct error *err)
{
    int64_t expired = 0;

    if (collector_expire(store->storage, idle_since(store), &expired, err) < 0)
        return -1;
    if (expired > 0)
        log_message(LOG_INFO, "open versions that expired: %" PRId64, expired);
    return cleanup_queue_retry(store, err);
}

json_t *collect_describe(struct store *store, uint64_t freed_bytes)
{
    json_t *result = json_pack("{s:I}", "freed_bytes", (json_int_t)freed_bytes);

    if (collector_bucket_keeps(store->storage))
        json_put(&result, "kept_by_bucket", json_true());
    return result;
}

int collect_holding_lock(struct store *store, bool sweep, uint64_t *freed_bytes, struct error *err)
{
    struct upkeep *upkeep = store->upkeep;
    struct collection collection = {sweep, &upkeep->stopping, &upkeep->freed_bytes};
    int64_t started_at = clock_now_ms();
    json_t *result;
    int rc;

    upkeep->freed_bytes = 0;
    upkeep->collecting = true;
    rc = collector_run(store->storage, &collection, err);
    *freed_bytes = upkeep->freed_bytes;

    result = collect_describe(store, *freed_bytes);
    json_put(&result, "started_at", json_time(started_at));
    json_put(&result, "finished_at", json_time(clock_now_ms()));
    json_put(&result, "error", rc < 0 ? json_lossy_string(err->message) : json_null());
    upkeep_record(upkeep, &upkeep->last_collection, result);
    upkeep->collecting = false;
    metrics_add(COUNTER_COLLECTIONS, rc == 0);
    return rc;
}

int collect_run(struct store *store, bool dry_run, uint64_t *freed_bytes, struct error *err)
{
    int rc;

    if (dry_run)
        return collector_measure(store->storage, freed_bytes, err);
    /* Expiry may fail on a full disk. The collection must still run, since it frees space. */
    if (collect_expired(store, err) < 0 && err->kind != ERROR_NO_SPACE)
        return -1;
    pthread_mutex_lock(&store->upkeep->collector);
    rc = collect_holding_lock(store, true, freed_bytes, err);
    pthread_mutex_unlock(&store->upkeep->collector);
    return rc;
}
