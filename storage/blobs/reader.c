#include "storage/blobs/reader.h"

#include <assert.h>
#include <malloc.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/endian.h"
#include "base/mem.h"
#include "base/pool.h"
#include "storage/blobs/cache.h"
#include "storage/blobs/load.h"
#include "storage/blobs/writer.h"
#include "storage/parts.h"

enum {
    BUCKETS = 1 << 14,
    /* Bytes of heap for idle blobs that live in the index. Further ones are charged to the budget:
     * a whole tensor may need a blob of every rank, and the next tensor the same ones again. */
    FREE_INLINE = 24 << 20,
    GIVE_WAY_BYTES = 4 << 20,
    MAX_QUEUED = 512,
    /* A change through the file system shows at once. This bounds how long a disk that rots
     * underneath it goes unnoticed. */
    CHECK_LASTS_US = 300 * 1000 * 1000,
};

enum blob_state { BLOB_QUEUED, BLOB_LOADING, BLOB_READY, BLOB_FAILED };

struct blob {
    struct pool_job prefetch;
    struct blob_cache *cache;
    struct digest digest;
    /* These three belong to the loader until the blob is ready, and then never change. */
    struct loaded_blob loaded;
    int64_t checked_at;
    bool charged; /* It lives in the index, and the budget counts it. */
    /* The rest is under the cache's lock. */
    enum blob_state state;
    unsigned users;
    bool listed; /* In a bucket. An idle blob always is. */
    struct blob *chain;
    TAILQ_ENTRY(blob) link; /* While it is idle. */
};

struct idle_list {
    TAILQ_HEAD(, blob) blobs; /* The least recently used first. */
    size_t cost, limit;       /* In bytes, except that a mapping costs 1. */
};

struct blob_cache {
    struct storage *storage;
    struct pool *loaders;
    pthread_mutex_t lock;
    pthread_cond_t loaded;
    struct idle_list mapped, inlined, charged, decoded;
    struct budget_reclaimer reclaimer;
    unsigned queued;
    struct blob *buckets[BUCKETS];
};

static struct blob **slot_of(struct blob_cache *cache, const struct digest *digest)
{
    struct blob **slot = &cache->buckets[endian_load_u32le(digest->bytes) % BUCKETS];

    while (*slot && !digest_equal(&(*slot)->digest, digest))
        slot = &(*slot)->chain;
    return slot;
}

static bool is_mapped(const struct blob *blob)
{
    return blob->loaded.map.bytes.data != NULL;
}

static bool is_decoded(const struct blob *blob)
{
    return blob->loaded.decoded.data != NULL;
}

static struct idle_list *list_of(const struct blob *blob)
{
    if (is_decoded(blob))
        return &blob->cache->decoded;
    if (blob->charged)
        return &blob->cache->charged;
    return is_mapped(blob) ? &blob->cache->mapped : &blob->cache->inlined;
}

static size_t cost_of(const struct blob *blob)
{
    if (is_decoded(blob))
        return blob->loaded.decoded.size;
    return is_mapped(blob) ? 1 : sizeof *blob + blob->loaded.data.capacity;
}

static struct blob *oldest(const struct idle_list *list)
{
    return TAILQ_FIRST(&list->blobs);
}

static void enter_idle(struct blob *blob)
{
    struct idle_list *list = list_of(blob);

    TAILQ_INSERT_TAIL(&list->blobs, blob, link);
    list->cost += cost_of(blob);
}

static void use(struct blob *blob)
{
    struct idle_list *list;

    if (blob->users++ > 0)
        return;
    list = list_of(blob);
    TAILQ_REMOVE(&list->blobs, blob, link);
    list->cost -= cost_of(blob);
}

static void unlist(struct blob *blob)
{
    if (blob->listed)
        *slot_of(blob->cache, &blob->digest) = blob->chain;
    blob->listed = false;
}

static bool has_expired(const struct blob *blob)
{
    return clock_steady_us() - blob->checked_at > CHECK_LASTS_US;
}

static void destroy(struct blob *blob)
{
    struct storage *storage = blob->cache->storage;
    size_t charge = blob->charged ? cost_of(blob) : 0;

    loaded_blob_release(storage, &blob->loaded);
    mem_free(blob);
    if (charge > 0)
        budget_refund(storage->budget, charge);
}

/* These three are called with the lock, which they let go of while they unmap. */
static void evict_oldest(struct blob_cache *cache, struct idle_list *list)
{
    struct blob *blob = oldest(list);

    use(blob);
    unlist(blob);
    pthread_mutex_unlock(&cache->lock);
    destroy(blob);
    pthread_mutex_lock(&cache->lock);
}

static void evict(struct blob_cache *cache, struct idle_list *list, bool expired_too)
{
    while (oldest(list) && (list->cost > list->limit || (expired_too && has_expired(oldest(list)))))
        evict_oldest(cache, list);
}

/* The C library would keep what is freed here, uncharged, unless it is asked for it. */
static void evict_charged(struct blob_cache *cache)
{
    for (size_t freed = 0; oldest(&cache->charged) && freed < GIVE_WAY_BYTES;) {
        freed += cost_of(oldest(&cache->charged));
        evict_oldest(cache, &cache->charged);
    }
    pthread_mutex_unlock(&cache->lock);
    malloc_trim(0);
    pthread_mutex_lock(&cache->lock);
}

static bool give_way(void *context)
{
    struct blob_cache *cache = context;
    bool any;

    pthread_mutex_lock(&cache->lock);
    any = oldest(&cache->decoded) || oldest(&cache->charged);
    if (oldest(&cache->decoded))
        evict_oldest(cache, &cache->decoded);
    else if (any)
        evict_charged(cache);
    pthread_mutex_unlock(&cache->lock);
    return any;
}

static void let_go(struct blob *blob, bool stale)
{
    struct blob_cache *cache = blob->cache;
    bool last, reclaimable = false;

    pthread_mutex_lock(&cache->lock);
    if (stale)
        unlist(blob);
    last = --blob->users == 0;
    if (last && blob->listed) {
        last = false;
        reclaimable = is_decoded(blob) || blob->charged;
        enter_idle(blob);
        evict(cache, list_of(blob), false);
    }
    pthread_mutex_unlock(&cache->lock);
    if (last)
        destroy(blob);
    if (reclaimable)
        budget_wake(cache->storage->budget);
}

void blob_close(struct blob *blob)
{
    if (blob)
        let_go(blob, false);
}

/* Called with the lock. The caller is the new blob's one user. */
static struct blob *insert(struct blob_cache *cache, struct blob **slot,
                           const struct digest *digest, struct error *err)
{
    struct blob *blob = mem_alloc(1, sizeof *blob, err);

    if (blob)
        *blob = (struct blob){.cache = cache, .digest = *digest, .users = 1, .listed = true};
    *slot = blob;
    return blob;
}

/* Called with the lock, which it lets go of meanwhile. */
static int load(struct blob *blob, struct error *err)
{
    struct blob_cache *cache = blob->cache;
    bool crowded = cache->inlined.cost > FREE_INLINE - 2 * BLOB_INLINE_SIZE;
    struct error ignored;
    int rc;

    blob->state = BLOB_LOADING;
    pthread_mutex_unlock(&cache->lock);
    rc = blob_load(cache->storage, &blob->digest, LOAD_QUICK, &blob->loaded, err);
    blob->checked_at = clock_steady_us();
    if (rc == 0 && crowded && list_of(blob) == &cache->inlined)
        blob->charged = budget_charge(cache->storage->budget, cost_of(blob), 0, &ignored) == 0;
    pthread_mutex_lock(&cache->lock);
    blob->state = rc == 0 ? BLOB_READY : BLOB_FAILED;
    if (rc < 0)
        unlist(blob);
    pthread_cond_broadcast(&cache->loaded);
    return rc;
}

static bool is_current(const struct blob *blob)
{
    struct object_store *objects = blob->cache->storage->objects;

    if (has_expired(blob))
        return false;
    return !is_mapped(blob) ||
           objects->ops->unchanged(objects, blob->loaded.row.key, &blob->loaded.map);
}

/* *out stays NULL if the cached blob was no good and is gone. */
static int try_open(struct blob_cache *cache, const struct digest *digest, struct blob **out,
                    struct error *err)
{
    struct blob **slot, *blob;
    bool mine, ready;
    int rc = 0;

    pthread_mutex_lock(&cache->lock);
    slot = slot_of(cache, digest);
    blob = *slot;
    if (blob)
        use(blob);
    else
        blob = insert(cache, slot, digest, err);
    if (!blob) {
        pthread_mutex_unlock(&cache->lock);
        return -1;
    }
    /* A reader does not wait for a prefetch that has not begun. */
    mine = blob->state == BLOB_QUEUED;
    if (mine)
        rc = load(blob, err);
    while (blob->state == BLOB_LOADING)
        pthread_cond_wait(&cache->loaded, &cache->lock);
    ready = blob->state == BLOB_READY;
    pthread_mutex_unlock(&cache->lock);
    if (ready && (mine || is_current(blob)))
        *out = blob;
    else
        let_go(blob, true);
    return rc;
}

int blob_open(struct storage *storage, const struct digest *digest, struct blob **out,
              struct error *err)
{
    struct blob *blob = NULL;

    while (!blob) {
        if (try_open(storage->cache, digest, &blob, err) < 0)
            return err->kind == ERROR_NOT_FOUND ? error_set(err, ERROR_DAMAGED, "%s", err->message)
                                                : -1;
    }
    *out = blob;
    return 0;
}

struct bytes blob_bytes(const struct blob *blob)
{
    return blob->loaded.bytes;
}

int blob_verify(struct storage *storage, const struct digest *digest, struct error *err)
{
    struct loaded_blob blob;

    if (blob_load(storage, digest, LOAD_THOROUGH, &blob, err) < 0) {
        blob_cache_forget(storage->cache, digest);
        return -1;
    }
    loaded_blob_release(storage, &blob);
    return 0;
}

static void run_prefetch(struct pool_job *job)
{
    struct blob *blob = (struct blob *)job;
    struct blob_cache *cache = blob->cache;
    struct error ignored; /* The reader that comes for the blob will meet it too. */

    pthread_mutex_lock(&cache->lock);
    cache->queued--;
    if (blob->state == BLOB_QUEUED)
        (void)load(blob, &ignored);
    pthread_mutex_unlock(&cache->lock);
    blob_close(blob);
}

void blob_prefetch(struct storage *storage, const struct digest *digest)
{
    struct blob_cache *cache = storage->cache;
    struct blob **slot, *blob = NULL, *expired = NULL;
    struct error ignored;

    pthread_mutex_lock(&cache->lock);
    slot = slot_of(cache, digest);
    if (*slot && (*slot)->state == BLOB_READY && has_expired(*slot)) {
        expired = *slot;
        use(expired);
        unlist(expired);
        slot = slot_of(cache, digest);
    }
    if (!*slot && cache->queued < MAX_QUEUED)
        blob = insert(cache, slot, digest, &ignored);
    if (blob) {
        cache->queued++;
        blob->prefetch.run = run_prefetch;
        pool_submit(cache->loaders, &blob->prefetch);
    }
    pthread_mutex_unlock(&cache->lock);
    blob_close(expired);
}

void blob_cache_forget(struct blob_cache *cache, const struct digest *digest)
{
    struct blob *blob;

    pthread_mutex_lock(&cache->lock);
    blob = *slot_of(cache, digest);
    if (blob)
        use(blob);
    pthread_mutex_unlock(&cache->lock);
    if (blob)
        let_go(blob, true);
}

void blob_cache_trim(struct blob_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    while (oldest(&cache->charged) &&
           (cache->charged.cost > cache->charged.limit || has_expired(oldest(&cache->charged))))
        evict_charged(cache);
    evict(cache, &cache->mapped, true);
    evict(cache, &cache->inlined, true);
    evict(cache, &cache->decoded, true);
    pthread_mutex_unlock(&cache->lock);
}

size_t blob_idle_bytes(struct storage *storage)
{
    struct blob_cache *cache = storage->cache;
    size_t bytes;

    pthread_mutex_lock(&cache->lock);
    bytes = cache->decoded.cost + cache->charged.cost;
    pthread_mutex_unlock(&cache->lock);
    return bytes;
}

int blob_cache_new(struct storage *storage, struct blob_cache **out, struct error *err)
{
    struct blob_cache *cache = mem_alloc(1, sizeof *cache, err);

    if (!cache)
        return -1;
    cache->storage = storage;
    TAILQ_INIT(&cache->mapped.blobs);
    TAILQ_INIT(&cache->inlined.blobs);
    TAILQ_INIT(&cache->charged.blobs);
    TAILQ_INIT(&cache->decoded.blobs);
    cache->mapped.limit = storage->objects->max_mapped;
    cache->inlined.limit = FREE_INLINE;
    /* They give way to any other use of the budget, so they may take most of it. */
    cache->charged.limit = cache->decoded.limit = budget_limit(storage->budget) / 4 * 3;
    cache->reclaimer = (struct budget_reclaimer){.reclaim = give_way, .context = cache};
    pthread_mutex_init(&cache->lock, NULL);
    pthread_cond_init(&cache->loaded, NULL);
    budget_add_reclaimer(storage->budget, &cache->reclaimer);
    if (pool_new(storage->objects->transfers, &cache->loaders, err) < 0) {
        blob_cache_free(cache);
        return -1;
    }
    *out = cache;
    return 0;
}

void blob_cache_free(struct blob_cache *cache)
{
    if (!cache)
        return;
    pool_free(cache->loaders);
    cache->mapped.limit = cache->inlined.limit = cache->charged.limit = cache->decoded.limit = 0;
    blob_cache_trim(cache);
    budget_remove_reclaimer(cache->storage->budget, &cache->reclaimer);
    for (size_t i = 0; i < BUCKETS; i++)
        assert(!cache->buckets[i]);
    pthread_cond_destroy(&cache->loaded);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}
