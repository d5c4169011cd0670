#include "checkpoint/model/cache.h"

#include <pthread.h>

#include "base/mem.h"
#include "checkpoint/model/private.h"
#include "layouts/layout.h"

enum {
    DEFAULT_LIMIT = 96 << 20,
    MOST_ENTRIES = 256, /* Few enough to search in order. */
    /* What a layout is taken to cost for each tensor that it names. */
    LAYOUT_BYTES_PER_TENSOR = 256,
};

struct entry {
    const struct model *model;
    size_t bytes;
    uint64_t used_at;
};

/* A load in progress. It lives on the loader's stack, which waits for the waiters to leave. */
struct flight {
    struct digest identity;
    bool landed;
    const struct model *model; /* NULL if the load failed. */
    const struct error *failure;
    unsigned waiters;
    struct flight *next;
};

struct model_cache {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t limit, bytes;
    uint64_t clock;
    struct entry entries[MOST_ENTRIES + 1];
    size_t count;
    struct flight *flights;
    struct model_turn *turns;
};

int model_cache_new(size_t limit, struct model_cache **out, struct error *err)
{
    struct model_cache *cache = mem_alloc(1, sizeof *cache, err);

    if (!cache)
        return -1;
    pthread_mutex_init(&cache->lock, NULL);
    pthread_cond_init(&cache->changed, NULL);
    cache->limit = limit ? limit : DEFAULT_LIMIT;
    *out = cache;
    return 0;
}

void model_cache_free(struct model_cache *cache)
{
    if (!cache)
        return;
    for (size_t i = 0; i < cache->count; i++)
        model_close(cache->entries[i].model);
    pthread_cond_destroy(&cache->changed);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static const struct model *find_model(struct model_cache *cache, const struct digest *identity)
{
    for (size_t i = 0; i < cache->count; i++) {
        if (digest_equal(&cache->entries[i].model->identity, identity)) {
            cache->entries[i].used_at = ++cache->clock;
            return cache->entries[i].model;
        }
    }
    return NULL;
}

static void evict_oldest(struct model_cache *cache)
{
    struct entry *oldest = cache->entries;

    for (size_t i = 1; i < cache->count; i++) {
        if (cache->entries[i].used_at < oldest->used_at)
            oldest = &cache->entries[i];
    }
    model_close(oldest->model);
    cache->bytes -= oldest->bytes;
    *oldest = cache->entries[--cache->count];
}

static void keep_model(struct model_cache *cache, const struct model *model)
{
    size_t bytes =
        model->own->arena.bytes + layout_tensor_count(model->layout) * LAYOUT_BYTES_PER_TENSOR;

    if (find_model(cache, &model->identity))
        return;
    cache->entries[cache->count++] = (struct entry){model_retain(model), bytes, ++cache->clock};
    cache->bytes += bytes;
    while (cache->count > MOST_ENTRIES || (cache->count > 1 && cache->bytes > cache->limit))
        evict_oldest(cache);
}

void model_cache_put(struct model_cache *cache, const struct model *model)
{
    pthread_mutex_lock(&cache->lock);
    keep_model(cache, model);
    pthread_mutex_unlock(&cache->lock);
}

/* Called and left with the lock held, as is lead_flight. */
static int join_flight(struct model_cache *cache, struct flight *flight, const struct model **out,
                       struct error *err)
{
    flight->waiters++;
    while (!flight->landed)
        pthread_cond_wait(&cache->changed, &cache->lock);
    if (--flight->waiters == 0)
        pthread_cond_broadcast(&cache->changed);
    if (!flight->model) {
        *err = *flight->failure;
        return -1;
    }
    *out = model_retain(flight->model);
    return 0;
}

static int lead_flight(struct model_cache *cache, const struct digest *identity,
                       model_load_fn *load, void *context, const struct model **out,
                       struct error *err)
{
    struct flight flight = {.identity = *identity, .failure = err, .next = cache->flights};
    struct flight **link = &cache->flights;
    const struct model *model = NULL;
    int rc;

    cache->flights = &flight;
    pthread_mutex_unlock(&cache->lock);
    rc = load(context, &model, err);
    pthread_mutex_lock(&cache->lock);
    while (*link != &flight)
        link = &(*link)->next;
    *link = flight.next;
    if (rc == 0) {
        keep_model(cache, model);
        *out = flight.model = model;
    }
    flight.landed = true;
    pthread_cond_broadcast(&cache->changed);
    while (flight.waiters > 0)
        pthread_cond_wait(&cache->changed, &cache->lock);
    return rc;
}

int model_cache_get(struct model_cache *cache, const struct digest *identity, model_load_fn *load,
                    void *context, const struct model **out, struct error *err)
{
    const struct model *model;
    struct flight *flight;
    int rc = 0;

    pthread_mutex_lock(&cache->lock);
    model = find_model(cache, identity);
    flight = cache->flights;
    while (flight && !digest_equal(&flight->identity, identity))
        flight = flight->next;
    if (model)
        *out = model_retain(model);
    else if (flight)
        rc = join_flight(cache, flight, out, err);
    else
        rc = lead_flight(cache, identity, load, context, out, err);
    pthread_mutex_unlock(&cache->lock);
    return rc;
}

static bool turn_is_taken(const struct model_cache *cache, int64_t version)
{
    const struct model_turn *turn = cache->turns;

    while (turn && turn->version != version)
        turn = turn->next;
    return turn != NULL;
}

void model_cache_begin_turn(struct model_cache *cache, int64_t version, struct model_turn *turn)
{
    pthread_mutex_lock(&cache->lock);
    while (turn_is_taken(cache, version))
        pthread_cond_wait(&cache->changed, &cache->lock);
    *turn = (struct model_turn){version, cache->turns};
    cache->turns = turn;
    pthread_mutex_unlock(&cache->lock);
}

void model_cache_end_turn(struct model_cache *cache, struct model_turn *turn)
{
    struct model_turn **link = &cache->turns;

    pthread_mutex_lock(&cache->lock);
    while (*link != turn)
        link = &(*link)->next;
    *link = turn->next;
    pthread_cond_broadcast(&cache->changed);
    pthread_mutex_unlock(&cache->lock);
}
