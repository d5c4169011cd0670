/* BLOCK_PLANES: one stream for each plane of the elements, the lowest first.
 *
 * The top 16 bits of a float of two bytes or more are first rotated left by one. That moves the
 * sign out of the top plane, which then holds the exponent: the only part that compresses. */
#ifndef CODECS_PLANES_H
#define CODECS_PLANES_H

#include "codecs/workspace.h"

int planes_encode(struct codec *codec, const struct block *block, const uint8_t *plain,
                  struct buffer *out, struct error *err);
int planes_decode(struct codec *codec, const struct block *block, struct bytes *in, uint8_t *out,
                  struct error *err);

/* Append or take `plane_count` streams of `count` bytes each, as stream.h does one. */
int planes_append(struct codec *codec, uint8_t *const *planes, size_t plane_count, size_t count,
                  struct buffer *out, struct error *err);
int planes_take(struct codec *codec, struct bytes *in, size_t plane_count, size_t count,
                uint8_t *const *rooms, const uint8_t **planes, struct error *err);

#endif
