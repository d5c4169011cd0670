#include "storage/s3/credentials.h"

#include <pthread.h>
#include <string.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"

/* In seconds. */
enum { SHORTEST_PAUSE = 1, FAILURE_PAUSE = 10, UNDATED_PAUSE = 60, LONGEST_MARGIN = 15 * 60 };

struct s3_credential_cache {
    const struct s3_config *config;
    pthread_mutex_t lock;
    pthread_cond_t fetched;
    struct s3_credentials current; /* Zeroed until a fetch works. */
    bool refused, fetching, failed;
    struct error failure;
    /* On the steady clock: when the next fetch is due, and the soonest that one may be made for
     * credentials that cannot work. */
    int64_t due_us, soonest_us;
};

int s3_credential_cache_new(const struct s3_config *config, struct s3_credential_cache **out,
                            struct error *err)
{
    struct s3_credential_cache *cache = mem_alloc(1, sizeof *cache, err);

    if (!cache)
        return -1;
    cache->config = config;
    pthread_mutex_init(&cache->lock, NULL);
    pthread_cond_init(&cache->fetched, NULL);
    *out = cache;
    return 0;
}

void s3_credential_cache_free(struct s3_credential_cache *cache)
{
    if (!cache)
        return;
    pthread_cond_destroy(&cache->fetched);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static int64_t seconds_from_now(int64_t seconds)
{
    return clock_steady_us() + seconds * 1000000;
}

static int64_t seconds_to_keep(const struct s3_credentials *credentials)
{
    int64_t left = credentials->expires_at - time(NULL);

    if (credentials->expires_at == 0)
        return UNDATED_PAUSE;
    if (left < 2)
        return SHORTEST_PAUSE;
    return left - (int64_t)min_u64((uint64_t)left / 2, LONGEST_MARGIN);
}

/* This and the next are called with the lock. */
static bool may_work(const struct s3_credential_cache *cache)
{
    time_t expires_at = cache->current.expires_at;

    return *cache->current.access_key && !cache->refused &&
           (expires_at == 0 || time(NULL) < expires_at);
}

static void fetch(struct s3_credential_cache *cache, struct s3_credentials *scratch)
{
    bool urgent = !may_work(cache), first = !*cache->current.access_key;
    struct error err;
    int rc;

    cache->fetching = true;
    pthread_mutex_unlock(&cache->lock);
    rc = s3_credentials_fetch(cache->config, scratch, &err);
    pthread_mutex_lock(&cache->lock);
    if (rc == 0) {
        cache->current = *scratch;
        cache->refused = false;
    } else {
        if (!first && !cache->failed)
            log_message(LOG_WARN, "%s; the old ones stay in use", err.message);
        cache->failure = err;
    }
    cache->failed = rc < 0;
    cache->due_us = seconds_from_now(rc < 0 ? FAILURE_PAUSE : seconds_to_keep(scratch));
    if (rc < 0 || (urgent && !first))
        cache->soonest_us = seconds_from_now(SHORTEST_PAUSE);
    cache->fetching = false;
    pthread_cond_broadcast(&cache->fetched);
}

int s3_credential_cache_get(struct s3_credential_cache *cache, struct s3_credentials *out,
                            struct error *err)
{
    pthread_mutex_lock(&cache->lock);
    while (cache->fetching && !may_work(cache))
        pthread_cond_wait(&cache->fetched, &cache->lock);
    if (!cache->fetching &&
        clock_steady_us() >= (may_work(cache) ? cache->due_us : cache->soonest_us))
        fetch(cache, out);
    *out = cache->current;
    if (!*out->access_key)
        *err = cache->failure;
    pthread_mutex_unlock(&cache->lock);
    return *out->access_key ? 0 : -1;
}

void s3_credential_cache_refuse(struct s3_credential_cache *cache,
                                const struct s3_credentials *refused)
{
    pthread_mutex_lock(&cache->lock);
    if (strcmp(refused->access_key, cache->current.access_key) == 0 &&
        strcmp(refused->session_token, cache->current.session_token) == 0)
        cache->refused = true;
    pthread_mutex_unlock(&cache->lock);
}
