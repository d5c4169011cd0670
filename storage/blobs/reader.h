/* Reading blobs by digest, from a cache that all threads share. It holds checked mappings of raw
 * blobs, and the checked, plain bytes of compressed ones.
 *
 * The caller keeps a blob from the collector: by a lease on its version, or by its own upload.
 * Opening a cached blob costs about one stat call; sixty readers of a cold one load it once. */
#ifndef STORAGE_BLOBS_READER_H
#define STORAGE_BLOBS_READER_H

#include <stddef.h>

#include "base/buffer.h"
#include "base/digest.h"
#include "storage/blobs/guard.h"
#include "storage/storage.h"

struct blob;

/* Missing bytes or a wrong checksum are ERROR_DAMAGED, and the index remembers it.
 * The caller ends *out with blob_close, which accepts NULL. */
int blob_open(struct storage *storage, const struct digest *digest, struct blob **out,
              struct error *err);
void blob_close(struct blob *blob);
/* Valid until blob_close. It may be a mapped file, so touch it only inside blob_guard. */
struct bytes blob_bytes(const struct blob *blob);

/* Reads the blob from the disk again, past every cache, and checks its SHA-256. The index remembers
 * the outcome. It needs no lease: a blob that was collected is ERROR_NOT_FOUND. */
int blob_verify(struct storage *storage, const struct digest *digest, struct error *err);

/* Hints that the blob is wanted soon: it is loaded and checked in the background. Never waits,
 * and costs one table look-up if the blob is cached. Stay about BLOB_READ_AHEAD blobs ahead. */
void blob_prefetch(struct storage *storage, const struct digest *digest);

enum { BLOB_READ_AHEAD = 8 };

/* What the cached blobs that nobody reads take of the budget: decoded ones, and many small ones. */
size_t blob_idle_bytes(struct storage *storage);

#endif
