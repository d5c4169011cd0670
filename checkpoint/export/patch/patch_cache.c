#include "checkpoint/export/patch/patch_cache.h"

#include <assert.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/keyed_lock.h"
#include "base/mem.h"

enum { UNREAD_MS = 10 * 60 * 1000, UNREAD_COUNT = 32, MADE_AT_ONCE = 4 };

#define UNREAD_DISK_BYTES (UINT64_C(4) << 30)

struct kept_patch {
    struct digest key;
    struct patch *patch;
    unsigned readers;
    int64_t read_at;
    TAILQ_ENTRY(kept_patch) link;
};

TAILQ_HEAD(kept_patches, kept_patch);

struct patch_cache {
    size_t memory_limit;
    struct keyed_lock *making;
    sem_t turns; /* More patches at once would only share the same processors. */
    pthread_mutex_t lock;
    struct kept_patches kept; /* The one read last comes first. */
};

int patch_cache_new(size_t memory_limit, struct patch_cache **out, struct error *err)
{
    struct patch_cache *cache = mem_alloc(1, sizeof *cache, err);

    if (!cache || keyed_lock_new(&cache->making, err) < 0) {
        free(cache);
        return -1;
    }
    cache->memory_limit = memory_limit;
    pthread_mutex_init(&cache->lock, NULL);
    sem_init(&cache->turns, 0, MADE_AT_ONCE);
    TAILQ_INIT(&cache->kept);
    *out = cache;
    return 0;
}

void patch_cache_free(struct patch_cache *cache)
{
    if (!cache)
        return;
    patch_cache_trim(cache, true);
    assert(TAILQ_EMPTY(&cache->kept));
    keyed_lock_free(cache->making);
    sem_destroy(&cache->turns);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

/* Removes from the list the first patch that should be dropped, and returns it or NULL. */
static struct kept_patch *take_surplus(struct patch_cache *cache, bool all)
{
    uint64_t count = 0, disk = 0, memory = 0;
    struct kept_patch *kept;

    pthread_mutex_lock(&cache->lock);
    for (kept = TAILQ_FIRST(&cache->kept); kept; kept = TAILQ_NEXT(kept, link)) {
        if (kept->readers > 0)
            continue;
        count++;
        disk += kept->patch->disk_bytes;
        memory += kept->patch->memory_bytes;
        if (all || clock_steady_ms() - kept->read_at > UNREAD_MS ||
            (count > 1 &&
             (count > UNREAD_COUNT || disk > UNREAD_DISK_BYTES || memory > cache->memory_limit))) {
            TAILQ_REMOVE(&cache->kept, kept, link);
            break;
        }
    }
    pthread_mutex_unlock(&cache->lock);
    return kept;
}

void patch_cache_trim(struct patch_cache *cache, bool all)
{
    for (struct kept_patch *kept; (kept = take_surplus(cache, all));) {
        patch_free(kept->patch);
        free(kept);
    }
}

static struct kept_patch *find(struct patch_cache *cache, const struct digest *key)
{
    struct kept_patch *kept;

    pthread_mutex_lock(&cache->lock);
    kept = TAILQ_FIRST(&cache->kept);
    while (kept && !digest_equal(&kept->key, key))
        kept = TAILQ_NEXT(kept, link);
    if (kept)
        kept->readers++;
    pthread_mutex_unlock(&cache->lock);
    return kept;
}

static struct kept_patch *make(struct patch_cache *cache, const struct digest *key,
                               const struct patch_side *now, const struct patch_side *before,
                               struct error *err)
{
    struct kept_patch *kept = mem_alloc(1, sizeof *kept, err);

    if (!kept)
        return NULL;
    while (sem_wait(&cache->turns) < 0)
        continue;
    int rc = patch_new(now, before, &kept->patch, err);

    sem_post(&cache->turns);
    if (rc < 0) {
        free(kept);
        return NULL;
    }
    kept->key = *key;
    kept->readers = 1;
    pthread_mutex_lock(&cache->lock);
    TAILQ_INSERT_HEAD(&cache->kept, kept, link);
    pthread_mutex_unlock(&cache->lock);
    return kept;
}

int patch_cache_get(struct patch_cache *cache, const struct digest *key,
                    const struct patch_side *now, const struct patch_side *before,
                    const struct patch **out, struct error *err)
{
    struct kept_patch *kept;
    struct keyed_hold hold;

    keyed_lock_acquire(cache->making, key, sizeof *key, &hold);
    kept = find(cache, key);
    if (!kept)
        kept = make(cache, key, now, before, err);
    keyed_lock_release(cache->making, &hold);
    if (kept) {
        *out = kept->patch;
        return 0;
    }
    if (err->kind != ERROR_NO_SPACE)
        return -1;
    patch_cache_trim(cache, true);
    return error_wrap(err, "a patch needs scratch space, which weights.safetensors does not");
}

void patch_cache_put_back(struct patch_cache *cache, const struct patch *patch)
{
    struct kept_patch *kept;

    pthread_mutex_lock(&cache->lock);
    kept = TAILQ_FIRST(&cache->kept);
    while (kept->patch != patch)
        kept = TAILQ_NEXT(kept, link);
    kept->readers--;
    kept->read_at = clock_steady_ms();
    TAILQ_REMOVE(&cache->kept, kept, link);
    TAILQ_INSERT_HEAD(&cache->kept, kept, link);
    pthread_mutex_unlock(&cache->lock);
    patch_cache_trim(cache, false);
}
