/* Moving a stored blob to a new object in another encoding. Threads may do so at once.
 *
 * The new object is decoded and compared with the plain bytes, made durable and read back. Only
 * then does the index name it, and doom the old one. */
#ifndef STORAGE_BLOBS_RECODE_H
#define STORAGE_BLOBS_RECODE_H

#include "storage/blobs/load.h"

/* A new object for `blob`. All is borrowed. */
struct recoding {
    const struct loaded_blob *blob;
    enum codec_kind encoding;
    struct bytes object;             /* Its plain bytes, or what encoded_make gave. */
    const struct loaded_blob *bases; /* Loaded past every cache. */
    size_t base_count;
    int64_t settled_at; /* See index/compressions.h. */
};

/* *done is false if index_blob_recode declined. */
int blob_recode(struct storage *storage, const struct recoding *recoding, bool *done,
                struct error *err);
/* As pipeline_is_storing. */
bool blob_is_being_recoded(struct storage *storage, const struct digest *digest);

#endif
