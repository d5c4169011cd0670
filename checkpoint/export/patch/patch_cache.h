/* The patches that were asked for lately. They have their own cache because they hold disk space
 * and descriptors, which the memory budget does not see.
 *
 * 1. One thread at a time makes a key's patch, and those that ask meanwhile then share it.
 * 2. A patch that nobody reads goes after ten minutes, or sooner if the unread ones together are
 * too many or too large. The one read last stays until its time is up, whatever its size.
 *
 * Threads may share the cache. */
#ifndef CHECKPOINT_EXPORT_PATCH_PATCH_CACHE_H
#define CHECKPOINT_EXPORT_PATCH_PATCH_CACHE_H

#include "checkpoint/export/patch/patch.h"

struct patch_cache;

/* `memory_limit` bounds the memory of the unread patches. patch_cache_free accepts NULL. */
int patch_cache_new(size_t memory_limit, struct patch_cache **out, struct error *err);
void patch_cache_free(struct patch_cache *cache);

/* The patch between the sides, which `key` names. The caller ends *out with patch_cache_put_back.
 */
int patch_cache_get(struct patch_cache *cache, const struct digest *key,
                    const struct patch_side *now, const struct patch_side *before,
                    const struct patch **out, struct error *err);
void patch_cache_put_back(struct patch_cache *cache, const struct patch *patch);

/* Drops the unread patches whose time is up, or with `all` every one, as a full disk needs. */
void patch_cache_trim(struct patch_cache *cache, bool all);

#endif
