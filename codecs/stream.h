/* Streams: runs of bytes through zstd's Huffman stage. The reader knows each one's length.
 *
 * A stream of no bytes takes no room. Any other starts with a u32, whose two low bits are its form
 * and whose other bits are a number N:
 *
 *     0  the bytes as they are; N is their number
 *     1  one zstd frame of N bytes
 *     2  N of the bytes are not zero. Two streams of the other forms follow: a bitmap of those
 *        bytes, lowest bit first, and their values. Huffman alone spends a bit on every zero.
 *     3  every byte is N */
#ifndef CODECS_STREAM_H
#define CODECS_STREAM_H

#include "codecs/kernels.h"

/* Set `kernels`, and leave the rest zero. */
struct stream_coder {
    const struct kernels *kernels;
    struct ZSTD_CCtx_s *compressor;
    struct ZSTD_DCtx_s *decompressor;
    struct buffer sparse;
};

void stream_coder_release(struct stream_coder *coder);

int stream_append(struct stream_coder *coder, const uint8_t *bytes, size_t count,
                  struct buffer *out, struct error *err);
/* Takes a stream from the front of `in`. *out points into `in` or to `room`, which holds `count`
 * bytes. If `out` is NULL, the bytes are always put in `room`. */
int stream_take(struct stream_coder *coder, struct bytes *in, size_t count, uint8_t *room,
                const uint8_t **out, struct error *err);

/* Bits for each byte, by the entropy of up to STREAM_SAMPLE_SIZE bytes. */
enum { STREAM_SAMPLE_SIZE = 1024 };
float stream_estimate(const uint8_t *bytes, size_t count);

#endif
