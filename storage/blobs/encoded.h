/* The object of a compressed blob: a header that names its bases, and then the codec's bytes.
 *
 * The header is "ckz", the enum codec_kind as one byte, and two SHA-256 digests, which are zero
 * where there is no base. So an object can be decoded even if the index has lost its row. */
#ifndef STORAGE_BLOBS_ENCODED_H
#define STORAGE_BLOBS_ENCODED_H

#include "base/digest.h"
#include "codecs/codec.h"

enum { ENCODED_HEADER_SIZE = 4 + CODEC_MAX_BASES * DIGEST_SIZE };

struct encoded_header {
    enum codec_kind kind;
    size_t base_count;
    struct digest bases[CODEC_MAX_BASES];
};

/* All bytes here may be mapped files. */

/* Replaces the content of `out` with a whole object. */
int encoded_make(const struct encoded_header *header, enum dtype dtype, struct bytes plain,
                 const struct bytes bases[CODEC_MAX_BASES], struct buffer *out, struct error *err);
/* These two fail with ERROR_DAMAGED if the object is malformed. */
int encoded_read_header(struct bytes object, struct encoded_header *out, struct error *err);
/* `out` may be the memory of a difference's base. */
int encoded_decode(struct bytes object, const struct bytes bases[CODEC_MAX_BASES], uint8_t *out,
                   size_t size, struct error *err);

#endif
