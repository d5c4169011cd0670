/* Choosing one blob's encoding, and storing it so. */
#ifndef STORAGE_BLOBS_COMPRESS_H
#define STORAGE_BLOBS_COMPRESS_H

#include "base/digest.h"
#include "codecs/codec.h"
#include "storage/storage.h"

/* What a blob's file says about it. A wrong hint costs space or time, and never a byte. */
struct blob_hint {
    struct digest digest;
    enum dtype dtype;
    bool has_twin;
    struct digest twin;  /* The same part of the same tensor, in an earlier version. */
    size_t master_count; /* Of the F32 blobs that it seems to be rounded from. */
    struct digest masters[CODEC_MAX_BASES];
};

/* Both leave alone a blob that is gone, damaged or already as it should be. They add what they take
 * off the stored bytes to *freed_bytes. For `settled_at`, see index/compressions.h. */
int blob_compress(struct storage *storage, const struct blob_hint *hint, int64_t settled_at,
                  int64_t *freed_bytes, struct error *err);
/* Stores it raw again. */
int blob_expand(struct storage *storage, const struct digest *digest, int64_t *freed_bytes,
                struct error *err);

#endif
