/* The cache behind reader.h, as the rest of storage/ sees it. */
#ifndef STORAGE_BLOBS_CACHE_H
#define STORAGE_BLOBS_CACHE_H

#include "base/digest.h"
#include "storage/storage.h"

struct blob_cache;

/* blob_cache_free accepts NULL. Every blob must have been closed. */
int blob_cache_new(struct storage *storage, struct blob_cache **out, struct error *err);
void blob_cache_free(struct blob_cache *cache);

/* The next reader loads the blob afresh. A mapping keeps its file's disk space, so this follows
 * the removal of an object too. */
void blob_cache_forget(struct blob_cache *cache, const struct digest *digest);
/* Drops idle blobs whose check has expired. */
void blob_cache_trim(struct blob_cache *cache);

#endif
