/* Compressing and expanding many blobs, on threads of low priority.
 *
 * It works in batches, and removes the old objects after each, so that it takes only a small part
 * of the free space. It does nothing while the index is not sound. A full disk is ERROR_NO_SPACE,
 * and after any failure the blobs that were not reached are as they were. */
#ifndef STORAGE_COMPRESSOR_H
#define STORAGE_COMPRESSOR_H

#include <stdatomic.h>

#include "storage/blobs/compress.h"
#include "storage/index/bases.h"

struct compressor {
    struct storage *storage;
    int64_t settled_at; /* See index/compressions.h. */
    bool yields;        /* It ends with ERROR_UNAVAILABLE while a backup keeps the old objects. */
    const atomic_bool *stop;      /* Once true, the work ends with ERROR_UNAVAILABLE. */
    _Atomic int64_t *freed_bytes; /* Raised as it goes, and lowered by expanding. */
};

int compressor_compress(const struct compressor *compressor, const struct blob_hint *hints,
                        size_t count, struct error *err);
/* It begins only if that leaves as much room again for uploads. */
int compressor_expand(const struct compressor *compressor, struct digest_list blobs,
                      struct error *err);
/* Looks at the bases that no file refers to any more. Where one takes more room than it saves, its
 * dependants are expanded, so that it goes and their versions are due again. *expanded says
 * whether there were any. */
int compressor_judge_bases(const struct compressor *compressor, bool *expanded, struct error *err);

#endif
