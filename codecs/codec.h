/* Lossless codecs for the bytes of a tensor. They do no I/O, and format.h describes what they
 * write.
 *
 * 1. Every bit pattern and every length survives.
 * 2. A decoder stays inside its buffers, whatever it is given. An object has no checksum, so a
 *    wrong base or a changed byte can give wrong bytes: the caller checks them against a digest.
 * 3. A call holds no lock, and all that it allocates belongs to the codec or to `out`. So a signal
 *    handler may jump out of it. After that, the codec may only be freed. */
#ifndef CODECS_CODEC_H
#define CODECS_CODEC_H

#include <stdbool.h>

#include "base/buffer.h"
#include "base/dtype.h"
#include "base/error.h"

/* The numbers are stored. */
enum codec_kind {
    CODEC_RAW = 0,        /* Not encoded. No function here takes it. */
    CODEC_PLANES = 1,     /* Needs no base. */
    CODEC_DIFFERENCE = 2, /* bases[0] has the size of the plain bytes. */
    CODEC_CAST = 3,       /* For BF16. bases[0] and then bases[1] are its F32 master. */
};

enum { CODEC_MAX_BASES = 2 };

/* zstd's contexts and scratch memory, each made when it is first needed. One thread uses a codec
 * at a time. */
struct codec;

/* The caller ends *out with codec_free, which accepts NULL. */
int codec_new(struct codec **out, struct error *err);
void codec_free(struct codec *codec);

/* Replaces the content of `out`. Bytes that do not compress grow by 8, and by 5 for each 256 KiB.
 * Bases that the kind does not use are ignored, and CODEC_PLANES accepts NULL. Bases of the wrong
 * size, or more than 1 GiB of plain bytes, are ERROR_BAD_REQUEST. */
int codec_encode(struct codec *codec, enum codec_kind kind, enum dtype dtype, struct bytes plain,
                 const struct bytes bases[CODEC_MAX_BASES], struct buffer *out, struct error *err);

/* The object says its own kind and dtype. If it is malformed, or it or its bases do not fit `size`,
 * the error is ERROR_DAMAGED. For CODEC_DIFFERENCE, `out` may be bases[0] itself; nothing else may
 * overlap. A failure leaves any bytes in `out`. */
int codec_decode(struct codec *codec, struct bytes encoded,
                 const struct bytes bases[CODEC_MAX_BASES], uint8_t *out, size_t size,
                 struct error *err);

#endif
