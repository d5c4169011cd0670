#include "base/cache.h"

#include <assert.h>
#include <pthread.h>

#include "base/budget.h"
#include "base/checked.h"
#include "base/endian.h"
#include "base/mem.h"

/* No value weighs less, so a table with a bucket for each LEAST_BYTES of the limit never fills. */
enum { LEAST_BYTES = 4096, MOST_BUCKETS = 1 << 20 };

/* A load in progress. It lives on the loader's stack, which waits for the waiters to leave. */
struct flight {
    struct digest key;
    bool landed;
    struct cached *value; /* NULL if the load failed. */
    const struct error *failure;
    unsigned waiters;
    struct flight *next;
};

struct cache {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct budget *budget;
    size_t limit, bytes, charged;
    struct cached **buckets;
    size_t bucket_count;
    struct cached *oldest, *newest; /* The ends of the list of values that nobody holds. */
    const struct cached *last_added;
    struct flight *flights;
};

/* The functions from here to take_oldest are called with the lock held. */
static struct cached **find_link(const struct cache *cache, const struct digest *key)
{
    struct cached **link = &cache->buckets[endian_load_u64le(key->bytes) % cache->bucket_count];

    while (*link && !digest_equal(&(*link)->key, key))
        link = &(*link)->next_in_bucket;
    return link;
}

static void list_append(struct cache *cache, struct cached *value)
{
    value->older = cache->newest;
    value->newer = NULL;
    *(cache->newest ? &cache->newest->newer : &cache->oldest) = value;
    cache->newest = value;
}

static void list_remove(struct cache *cache, struct cached *value)
{
    *(value->older ? &value->older->newer : &cache->oldest) = value->newer;
    *(value->newer ? &value->newer->older : &cache->newest) = value->older;
}

/* Takes the least recently used value but `spared` out of the cache. NULL if there is none. */
static struct cached *take_oldest(struct cache *cache, const struct cached *spared)
{
    struct cached *value = cache->oldest;

    if (value && value == spared)
        value = value->newer;
    if (!value)
        return NULL;
    list_remove(cache, value);
    *find_link(cache, &value->key) = value->next_in_bucket;
    cache->bytes -= value->bytes;
    cache->charged -= value->charged;
    if (cache->last_added == value)
        cache->last_added = NULL;
    return value;
}

/* Called without the lock, since the value may release others. Returns whether there was one. */
static bool discard(struct cache *cache, struct cached *value)
{
    size_t charged;

    if (!value)
        return false;
    charged = value->charged;
    value->destroy(value);
    budget_refund(cache->budget, charged);
    return true;
}

static bool give_way(void *context)
{
    struct cache *cache = context;
    struct cached *value;

    pthread_mutex_lock(&cache->lock);
    value = take_oldest(cache, NULL);
    pthread_mutex_unlock(&cache->lock);
    return discard(cache, value);
}

/* Evicts until `incoming` more bytes fit under the limit, or nothing more can go. */
static void trim(struct cache *cache, size_t incoming)
{
    struct cached *value;

    do {
        pthread_mutex_lock(&cache->lock);
        value = cache->bytes + incoming > cache->limit
                    ? take_oldest(cache, incoming ? NULL : cache->last_added)
                    : NULL;
        pthread_mutex_unlock(&cache->lock);
    } while (discard(cache, value));
}

void cached_init(struct cached *value, void (*destroy)(struct cached *value))
{
    *value = (struct cached){.destroy = destroy};
    atomic_init(&value->references, 1);
}

void cached_retain(struct cached *value)
{
    atomic_fetch_add(&value->references, 1);
}

void cached_release(struct cached *value)
{
    struct cache *cache = value ? value->cache : NULL;
    bool unheld;

    if (!cache) {
        if (value && atomic_fetch_sub(&value->references, 1) == 1)
            value->destroy(value);
        return;
    }
    pthread_mutex_lock(&cache->lock);
    unheld = atomic_fetch_sub(&value->references, 1) == 1;
    if (unheld)
        list_append(cache, value);
    pthread_mutex_unlock(&cache->lock);
    if (unheld) {
        trim(cache, 0);
        budget_wake(cache->budget);
    }
}

size_t cached_uncharged(const struct cached *value)
{
    return value->bytes - value->charged;
}

int cache_new(struct budget *budget, size_t limit, struct cache **out, struct error *err)
{
    size_t bucket_count = min_u64(limit / LEAST_BYTES + 1, MOST_BUCKETS);
    struct cache *cache = mem_alloc(1, sizeof *cache, err);
    struct cached **buckets = cache ? mem_alloc(bucket_count, sizeof(struct cached *), err) : NULL;

    if (!buckets) {
        free(cache);
        return -1;
    }
    *cache = (struct cache){
        .budget = budget, .limit = limit, .buckets = buckets, .bucket_count = bucket_count};
    pthread_mutex_init(&cache->lock, NULL);
    pthread_cond_init(&cache->changed, NULL);
    budget_set_reclaim(budget, give_way, cache);
    *out = cache;
    return 0;
}

void cache_free(struct cache *cache)
{
    if (!cache)
        return;
    while (give_way(cache))
        continue;
    assert(cache->bytes == 0);
    budget_set_reclaim(cache->budget, NULL, NULL);
    pthread_cond_destroy(&cache->changed);
    pthread_mutex_destroy(&cache->lock);
    free(cache->buckets);
    free(cache);
}

size_t cache_charged(struct cache *cache)
{
    size_t charged;

    pthread_mutex_lock(&cache->lock);
    charged = cache->charged;
    pthread_mutex_unlock(&cache->lock);
    return charged;
}

struct digest cache_key(const char *kind, const struct digest *identity)
{
    struct hasher hasher;

    hasher_init(&hasher);
    hasher_add_text(&hasher, kind);
    hasher_add(&hasher, identity->bytes, sizeof identity->bytes);
    return hasher_finish(&hasher);
}

void cache_put(struct cache *cache, const struct digest *key, struct cached *value)
{
    struct cached **link;
    struct error no_room;
    size_t charge;
    bool paid;

    assert(!value->cache);
    value->bytes = max_u64(value->bytes, LEAST_BYTES);
    trim(cache, value->bytes);
    pthread_mutex_lock(&cache->lock);
    charge = min_u64(value->bytes, cache->limit - cache->charged);
    cache->charged += charge;
    pthread_mutex_unlock(&cache->lock);

    /* If requests hold the whole budget, the value serves its holders and is not kept. */
    paid = budget_charge(cache->budget, charge, 0, &no_room) == 0;

    pthread_mutex_lock(&cache->lock);
    link = find_link(cache, key);
    if (paid && !*link) {
        value->cache = cache;
        value->key = *key;
        value->charged = charge;
        cache->bytes += value->bytes;
        cache->last_added = *link = value;
    } else {
        cache->charged -= charge;
    }
    pthread_mutex_unlock(&cache->lock);
    if (paid && !value->cache)
        budget_refund(cache->budget, charge);
}

/* Called and left with the lock held, as is lead_flight. */
static int join_flight(struct cache *cache, struct flight *flight, struct cached **out,
                       struct error *err)
{
    flight->waiters++;
    while (!flight->landed)
        pthread_cond_wait(&cache->changed, &cache->lock);
    if (--flight->waiters == 0)
        pthread_cond_broadcast(&cache->changed);
    if (!flight->value) {
        *err = *flight->failure;
        return -1;
    }
    cached_retain(flight->value);
    *out = flight->value;
    return 0;
}

static int lead_flight(struct cache *cache, const struct digest *key, cache_load_fn *load,
                       void *context, struct cached **out, struct error *err)
{
    struct flight flight = {.key = *key, .failure = err, .next = cache->flights};
    struct flight **link = &cache->flights;
    struct cached *value = NULL;
    int rc;

    cache->flights = &flight;
    pthread_mutex_unlock(&cache->lock);
    rc = load(context, &value, err);
    if (rc == 0)
        cache_put(cache, key, value);
    pthread_mutex_lock(&cache->lock);
    while (*link != &flight)
        link = &(*link)->next;
    *link = flight.next;
    if (rc == 0)
        *out = flight.value = value;
    flight.landed = true;
    pthread_cond_broadcast(&cache->changed);
    while (flight.waiters > 0)
        pthread_cond_wait(&cache->changed, &cache->lock);
    return rc;
}

int cache_get(struct cache *cache, const struct digest *key, cache_load_fn *load, void *context,
              struct cached **out, struct error *err)
{
    struct cached *value;
    int rc = 0;

    pthread_mutex_lock(&cache->lock);
    value = *find_link(cache, key);
    if (value) {
        if (atomic_fetch_add(&value->references, 1) == 0)
            list_remove(cache, value);
        *out = value;
    } else {
        struct flight *flight = cache->flights;

        while (flight && !digest_equal(&flight->key, key))
            flight = flight->next;
        rc = flight ? join_flight(cache, flight, out, err)
                    : lead_flight(cache, key, load, context, out, err);
    }
    pthread_mutex_unlock(&cache->lock);
    return rc;
}
