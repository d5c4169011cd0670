/* Immutable values that are costly to build, kept by digest and shared by reference count.
 *
 * 1. A value that somebody holds stays findable, so there is one copy of it. Of the others, the
 *    least recently used go when they together pass the cache's limit. The last one added
 *    stays even if it alone is past the limit, or it would be built for every request.
 * 2. Values are charged to the memory budget, in place of the account that built them. Those that
 *    nobody holds give way when anything else needs the memory.
 * 3. One thread at a time loads a key. Those that ask meanwhile wait and share the outcome. If the
 *    loader is refused memory, one whose turn has come takes over. A failure is not remembered.
 * 4. A load is abandoned only when all who asked for it are.
 *
 * A key must cover everything that decides its value, so nothing is ever invalidated.
 * Threads may share the cache. */
#ifndef BASE_CACHE_H
#define BASE_CACHE_H

#include <stdatomic.h>
#include <stddef.h>
#include <sys/queue.h>

#include "base/digest.h"
#include "base/error.h"

struct budget;
struct cache;

/* A member of every value. CACHED_OWNER leads from it back to the value. */
struct cached {
    size_t bytes; /* The value's own memory, without other values that it holds. */
    /* Frees the value. It may release other values, but must take no lock and do no I/O, since any
     * thread that needs memory may call it. */
    void (*destroy)(struct cached *value);

    /* The rest is the cache's own. */
    atomic_uint references;
    struct cache *cache; /* NULL unless a cache keeps it. */
    struct digest key;
    struct cached *next_in_bucket;
    TAILQ_ENTRY(cached) link; /* While nobody holds it. */
};

#define CACHED_OWNER(value, type, member) ((type *)(void *)((char *)(value)-offsetof(type, member)))

/* Gives the caller the first reference. Set `bytes` before the value reaches a cache. */
void cached_init(struct cached *value, void (*destroy)(struct cached *value));
void cached_retain(struct cached *value);
/* Accepts NULL. */
void cached_release(struct cached *value);
/* Its `bytes`, or 0 if a cache has charged them to the budget. */
size_t cached_uncharged(const struct cached *value);

/* `limit` is in bytes. A budget has at most one cache, and outlives it. */
int cache_new(struct budget *budget, size_t limit, struct cache **out, struct error *err);
/* Accepts NULL. Every reference from outside the cache must have been released. */
void cache_free(struct cache *cache);

/* How much of the budget the values take. */
size_t cache_charged(struct cache *cache);

/* The key of the value of some kind, such as "model", that `identity` names. */
struct digest cache_key(const char *kind, const struct digest *identity);

/* Builds a new value and hands over its reference. It may ask the cache for other keys. */
typedef int cache_load_fn(void *context, struct cached **out, struct error *err);

/* Gives a reference to the key's value, calling `load` if the cache lacks it. */
int cache_get(struct cache *cache, const struct digest *key, cache_load_fn *load, void *context,
              struct cached **out, struct error *err);
/* Offers a value that the caller built and has not shared with another thread. The caller keeps
 * its reference. */
void cache_put(struct cache *cache, const struct digest *key, struct cached *value);

#endif
