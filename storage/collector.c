#include "storage/collector.h"

#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/metrics.h"
#include "storage/blobs/cache.h"
#include "storage/blobs/pipeline.h"
#include "storage/blobs/recode.h"
#include "storage/index/garbage.h"
#include "storage/index/write_count.h"
#include "storage/parts.h"
#include "storage/soundness.h"

#define INSPECTION_EVERY_US (INT64_C(24) * 3600 * 1000 * 1000)

struct collector {
    struct storage *storage;
    const struct collection *collection;
    struct key_batch found; /* Objects that the sweep has yet to look up. */
};

static int may_go_on(const struct collector *collector, struct error *err)
{
    if (*collector->collection->stop)
        return error_set(err, ERROR_UNAVAILABLE, "the server is shutting down");
    return soundness_require(collector->storage, err);
}

/* Without a pause, the collector could take the index back before a waiting upload wakes. */
static int give_way(const struct collector *collector, struct error *err)
{
    clock_sleep_ms(1);
    return may_go_on(collector, err);
}

static int remove_doomed(const struct collector *collector, struct error *err)
{
    struct storage *storage = collector->storage;
    struct key_batch batch = {0};

    for (;;) {
        /* A database server may have been restored since this collection began. */
        if (index_doomed_next(storage->index, &batch, err) < 0 ||
            (storage->cluster && index_compare_count(storage->index, err) < 0) ||
            soundness_require(storage, err) < 0)
            return -1;
        /* Asked after the keys were read: a snapshot that begins later cannot name them. */
        if (batch.count == 0 || storage->snapshots > 0)
            return 0;
        for (size_t i = 0; i < batch.count; i++) {
            struct digest digest;

            /* A damaged index must not make the collector remove some other file. */
            if (!object_key_parse(batch.keys[i], NULL, &digest))
                continue;
            if (storage->objects->ops->remove(storage->objects, batch.keys[i], err) < 0)
                return -1;
            blob_cache_forget(storage->cache, &digest);
        }
        if (may_go_on(collector, err) < 0)
            return -1;
    }
}

static void drop_leased(struct storage *storage, struct garbage_list *list)
{
    size_t kept = 0;

    for (size_t i = 0; i < list->count; i++) {
        int64_t version = list->items[i].version;

        if (!lease_is_held(storage, version) &&
            !(storage->cluster && storage->cluster->is_held(storage->cluster, version)))
            list->items[kept++] = list->items[i];
    }
    list->count = kept;
}

/* Leases are checked only once. A reader that takes one later sees that the version is deleted. */
static int remove_garbage(const struct collector *collector, struct error *err)
{
    struct storage *storage = collector->storage;
    struct garbage_list list = {0};
    int rc = index_garbage_list(storage->index, &list, err);

    drop_leased(storage, &list);
    for (size_t at = 0; rc == 0 && at < list.count;) {
        uint64_t freed = 0;
        size_t done = 0;

        rc = index_garbage_remove(storage->index, list.items + at, list.count - at, &done, &freed,
                                  err);
        at += done;
        *collector->collection->freed_bytes += freed;
        metrics_add(COUNTER_COLLECTED_BYTES, freed);
        /* Space comes back with each batch, since the next one may need it. */
        if (rc == 0 && freed > 0)
            rc = remove_doomed(collector, err);
        if (rc == 0 && at < list.count)
            rc = give_way(collector, err);
    }
    free(list.items);
    return rc;
}

static int look_up_found(struct collector *collector, struct error *err)
{
    if (collector->found.count == 0)
        return 0;
    if (index_doom_orphans(collector->storage->index, &collector->found, err) < 0)
        return -1;
    collector->found.count = 0;
    return may_go_on(collector, err);
}

/* If nothing is storing an object, it either has its row already or will never get one. */
static int consider_object(const struct listed_object *object, void *context, struct error *err)
{
    struct collector *collector = context;
    struct storage *storage = collector->storage;
    struct digest digest;

    if (!object_key_parse(object->key, storage->store_id, &digest))
        return 0;
    /* This clock is near the bucket's, which refuses a request that was signed 15 minutes off. */
    if (storage->cluster && clock_now_ms() - object->written_at < CLUSTER_GRACE_MS)
        return 0;
    if (pipeline_is_storing(storage->pipeline, &digest) || blob_is_being_recoded(storage, &digest))
        return 0;
    memcpy(collector->found.keys[collector->found.count++], object->key, OBJECT_KEY_SIZE);
    return collector->found.count == KEY_BATCH ? look_up_found(collector, err) : 0;
}

static int sweep(struct collector *collector, struct error *err)
{
    struct storage *storage = collector->storage;
    bool suspected = atomic_exchange(&storage->has_orphans, false);

    if (!suspected && !collector->collection->sweep)
        return 0;
    if (storage->objects->ops->list(storage->objects, consider_object, collector, err) < 0 ||
        look_up_found(collector, err) < 0) {
        storage->has_orphans = true;
        return -1;
    }
    return 0;
}

static int compact(const struct collector *collector, struct error *err)
{
    for (bool more = true; more;) {
        if (index_compact(collector->storage->index, &more, err) < 0)
            return err->kind == ERROR_NO_SPACE ? 0 : -1;
        if (more && give_way(collector, err) < 0)
            return -1;
    }
    return 0;
}

/* Damage that no request has met is looked for before a process first collects, and then daily. */
static int check_index(struct storage *storage, struct error *err)
{
    if (soundness_compare(storage, err) < 0 || soundness_require(storage, err) < 0)
        return -1;
    if (clock_steady_us() < storage->inspection_due)
        return 0;
    if (soundness_inspect(storage, err) < 0)
        return -1;
    storage->inspection_due = clock_steady_us() + INSPECTION_EVERY_US;
    return soundness_require(storage, err);
}

int collector_run(struct storage *storage, const struct collection *collection, struct error *err)
{
    struct collector collector = {.storage = storage, .collection = collection};

    storage->ran_out = false;
    if (check_index(storage, err) < 0 ||
        index_end_dead_uploads(storage->index, storage->owner, !storage->cluster, err) < 0 ||
        remove_garbage(&collector, err) < 0 || sweep(&collector, err) < 0 ||
        remove_doomed(&collector, err) < 0)
        return -1;
    return compact(&collector, err);
}

int collector_remove_doomed(struct storage *storage, const atomic_bool *stop, struct error *err)
{
    struct collector collector = {.storage = storage,
                                  .collection = &(struct collection){.stop = stop}};

    return remove_doomed(&collector, err);
}

static bool is_held(void *storage, int64_t version)
{
    return lease_is_held(storage, version);
}

int collector_measure(struct storage *storage, uint64_t *out, struct error *err)
{
    return index_garbage_measure(storage->index, is_held, storage, out, err);
}

bool collector_bucket_keeps(const struct storage *storage)
{
    const struct object_ops *ops = storage->objects->ops;

    return ops->keeps_removed && ops->keeps_removed(storage->objects);
}

bool collector_is_needed(const struct storage *storage)
{
    return storage->ran_out;
}

int collector_expire(struct storage *storage, int64_t idle_since, int64_t *expired,
                     struct error *err)
{
    blob_cache_trim(storage->cache);
    soundness_witness(storage);
    *expired = 0;
    /* Nothing expires in an index that is not sound. Saying so is the collection's job. */
    if (soundness_require(storage, err) < 0)
        return 0;
    if (storage->cluster && index_end_dead_uploads(storage->index, storage->owner, false, err) < 0)
        return -1;
    return index_expire(storage->index, idle_since, expired, err);
}
