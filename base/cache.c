#include "base/cache.h"

#include <assert.h>
#include <pthread.h>

#include "base/account.h"
#include "base/checked.h"
#include "base/clock.h"
#include "base/endian.h"
#include "base/mem.h"

/* No value weighs less, so a table with a bucket for each LEAST_BYTES of the limit never fills. */
enum { LEAST_BYTES = 4096, MOST_BUCKETS = 1 << 20 };

/* How often those who wait for a load see whether they are still wanted. */
enum { WATCH_MS = 250 };

/* A load in progress. It lives on the loader's stack, which waits for the waiters to leave. */
struct flight {
    struct digest key;
    bool landed;
    struct cached *value;        /* NULL if the load failed. */
    const struct error *failure; /* NULL if the failure concerns only the loader. */
    size_t wanted;               /* What the loader was refused, or 0. */
    atomic_uint waiters;
    struct account_watch watch; /* The loader's own. */
    struct flight *next;
};

struct cache {
    struct budget_reclaimer reclaimer;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct budget *budget;
    size_t limit, bytes;
    size_t idle_bytes; /* Of the values that nobody holds. */
    struct cached **buckets;
    size_t bucket_count;
    TAILQ_HEAD(, cached) idle; /* The values that nobody holds, the least recently used first. */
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

static void enter_idle(struct cache *cache, struct cached *value)
{
    TAILQ_INSERT_TAIL(&cache->idle, value, link);
    cache->idle_bytes += value->bytes;
}

static void leave_idle(struct cache *cache, struct cached *value)
{
    TAILQ_REMOVE(&cache->idle, value, link);
    cache->idle_bytes -= value->bytes;
}

/* Takes the least recently used value but `spared` out of the cache. NULL if there is none. */
static struct cached *take_oldest(struct cache *cache, const struct cached *spared)
{
    struct cached *value = TAILQ_FIRST(&cache->idle);

    if (value && value == spared)
        value = TAILQ_NEXT(value, link);
    if (!value)
        return NULL;
    leave_idle(cache, value);
    *find_link(cache, &value->key) = value->next_in_bucket;
    cache->bytes -= value->bytes;
    if (cache->last_added == value)
        cache->last_added = NULL;
    return value;
}

/* Called without the lock, since the value may release others. Returns whether there was one. */
static bool discard(struct cache *cache, struct cached *value)
{
    struct account *account;
    size_t bytes;

    if (!value)
        return false;
    bytes = value->bytes;
    /* The memory is not that of the thread that happens to free it. */
    account = account_swap(NULL);
    value->destroy(value);
    account_swap(account);
    budget_refund(cache->budget, bytes);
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
        value = cache->idle_bytes + incoming > cache->limit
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
        enter_idle(cache, value);
    pthread_mutex_unlock(&cache->lock);
    if (unheld) {
        trim(cache, 0);
        budget_wake(cache->budget);
    }
}

size_t cached_uncharged(const struct cached *value)
{
    return value->cache ? 0 : value->bytes;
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
    TAILQ_INIT(&cache->idle);
    pthread_mutex_init(&cache->lock, NULL);
    pthread_cond_init(&cache->changed, NULL);
    cache->reclaimer = (struct budget_reclaimer){.reclaim = give_way, .context = cache};
    budget_add_reclaimer(budget, &cache->reclaimer);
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
    budget_remove_reclaimer(cache->budget, &cache->reclaimer);
    pthread_cond_destroy(&cache->changed);
    pthread_mutex_destroy(&cache->lock);
    free(cache->buckets);
    free(cache);
}

size_t cache_charged(struct cache *cache)
{
    size_t charged;

    pthread_mutex_lock(&cache->lock);
    charged = cache->bytes;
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

    assert(!value->cache);
    value->bytes = max_u64(value->bytes, LEAST_BYTES);
    trim(cache, value->bytes);
    account_hand_over(cache->budget, value->bytes);

    pthread_mutex_lock(&cache->lock);
    link = find_link(cache, key);
    if (!*link) {
        value->cache = cache;
        value->key = *key;
        cache->bytes += value->bytes;
        cache->last_added = *link = value;
    }
    pthread_mutex_unlock(&cache->lock);
    if (!value->cache)
        budget_refund(cache->budget, value->bytes);
}

static bool has_key(void *where, const struct digest *key)
{
    struct cache *cache = where;
    bool found;

    pthread_mutex_lock(&cache->lock);
    found = *find_link(cache, key) != NULL;
    pthread_mutex_unlock(&cache->lock);
    return found;
}

/* Notes that the account was refused memory for the key's value. */
static int lack(struct cache *cache, const struct digest *key, struct account *account,
                struct error *err)
{
    if (!account->lack.is_there)
        account->lack = (struct account_lack){has_key, cache, *key};
    return error_no_memory(err);
}

/* Called and left with the lock held, as is lead_flight. It succeeds without setting *out if the
 * key has to be asked for again. */
static int join_flight(struct cache *cache, struct flight *flight, struct cached **out,
                       struct error *err)
{
    struct account *account = account_current();
    int rc = 0;

    flight->waiters++;
    /* The loader may need the room that was set aside for this thread. */
    pthread_mutex_unlock(&cache->lock);
    account_settle();
    pthread_mutex_lock(&cache->lock);
    while (rc == 0 && !flight->landed) {
        if (!clock_wait_until(&cache->changed, &cache->lock, clock_steady_ms() + WATCH_MS))
            rc = account_check(err);
    }
    if (--flight->waiters == 0)
        pthread_cond_broadcast(&cache->changed);
    if (rc == 0 && flight->value) {
        cached_retain(flight->value);
        *out = flight->value;
    } else if (rc == 0 && flight->failure) {
        *err = *flight->failure;
        rc = -1;
    } else if (rc == 0 && flight->wanted && account && !account->has_turn) {
        /* Otherwise each of a crowd would begin the load, only to be refused as well. */
        account->wanted = flight->wanted;
        rc = lack(cache, &flight->key, account, err);
    }
    return rc;
}

static bool is_flight_abandoned(const void *context)
{
    const struct flight *flight = context;

    return flight->waiters == 0 && flight->watch.is_abandoned &&
           flight->watch.is_abandoned(flight->watch.context);
}

static int run_load(struct cache *cache, struct flight *flight, cache_load_fn *load, void *context,
                    struct cached **out, struct error *err)
{
    struct account *account = account_current();
    int rc;

    if (!account)
        return load(context, out, err);
    flight->watch = account->watch;
    account->watch = (struct account_watch){is_flight_abandoned, flight};
    rc = load(context, out, err);
    account->watch = flight->watch;
    if (!account->wanted && !account->abandoned)
        return rc;
    /* A load that overlooked a refusal may lack something, and is not kept. */
    if (rc == 0)
        cached_release(*out);
    flight->failure = NULL;
    flight->wanted = account->wanted;
    return lack(cache, &flight->key, account, err);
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
    rc = run_load(cache, &flight, load, context, &value, err);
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
    struct cached *value = NULL;
    int rc = 0;

    pthread_mutex_lock(&cache->lock);
    while (rc == 0 && !value) {
        struct flight *flight = cache->flights;

        value = *find_link(cache, key);
        if (value) {
            if (atomic_fetch_add(&value->references, 1) == 0)
                leave_idle(cache, value);
            break;
        }
        while (flight && !digest_equal(&flight->key, key))
            flight = flight->next;
        rc = flight ? join_flight(cache, flight, &value, err)
                    : lead_flight(cache, key, load, context, &value, err);
    }
    pthread_mutex_unlock(&cache->lock);
    if (rc == 0)
        *out = value;
    return rc;
}
