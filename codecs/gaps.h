/* BLOCK_GAPS, for a block in which few elements changed:
 *
 *     u32 the number of changed elements
 *     u32 the length of the next stream
 *     a stream of gaps. Each byte skips that many elements, and unless it is 255, the element after
 *         them is a changed one.
 *     one stream for each plane of the changed elements' differences, the lowest first */
#ifndef CODECS_GAPS_H
#define CODECS_GAPS_H

#include "codecs/workspace.h"

/* `positions` lists the changed elements in order. */
int gaps_encode(struct codec *codec, const struct block *block, const uint8_t *plain,
                const uint32_t *positions, size_t changed, struct buffer *out, struct error *err);
/* `out` holds the base already. Only the changed elements are touched. */
int gaps_decode(struct codec *codec, const struct block *block, struct bytes *in, uint8_t *out,
                struct error *err);

#endif
