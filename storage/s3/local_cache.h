/* Copies of remote objects in the data folder, within a bound; the least recently used go first.
 *
 * Nothing here is synced or trusted: the reader checks each copy, and a bad one is fetched again.
 * A copy that is mapped stays, so readers at work can take the cache past its bound for a while.
 * Threads may share a cache. */
#ifndef STORAGE_S3_LOCAL_CACHE_H
#define STORAGE_S3_LOCAL_CACHE_H

#include "storage/blobs/objects.h"
#include "storage/data_dir.h"

struct local_cache;

/* Writes the whole object to the file. */
typedef int local_fetch_fn(void *context, const char *key, size_t size, int fd, struct error *err);

/* Keeps what an earlier process left. A `limit` of 0 means half of the space that it could have.
 * In a read-only folder, objects pass through memory instead.
 * The caller ends *out with local_cache_free, which accepts NULL. */
int local_cache_open(struct data_dir *folder, uint64_t limit, local_fetch_fn *fetch_object,
                     void *context, struct local_cache **out, struct error *err);
void local_cache_free(struct local_cache *cache);
uint64_t local_cache_limit(const struct local_cache *cache);

/* These three are as in struct object_ops. */
int local_cache_map(struct local_cache *cache, const char *key, size_t size, bool fresh,
                    struct object_map *out, struct error *err);
void local_cache_unmap(struct local_cache *cache, struct object_map *map);
bool local_cache_unchanged(struct local_cache *cache, const char *key,
                           const struct object_map *map);
/* Drops the copy, and says whether there was one. */
bool local_cache_drop(struct local_cache *cache, const char *key);

#endif
