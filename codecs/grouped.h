/* BLOCK_GROUPED, for a block in which many elements changed a little. The same step is a small
 * difference for a large weight and a large one for a small weight, so each exponent of the base
 * gets a Huffman table of its own.
 *
 * An element's group is its base's exponent minus the block's first exponent, kept within 0 to 7.
 * Its symbol is the top 16 bits of its difference, or 255 if those are 255 or more: then it
 * "escapes". For an element of one byte, the symbol is the difference and nothing escapes.
 *
 *     u32 the first exponent
 *     for each group: a u32 with the number of its elements, and a stream of their symbols
 *     for elements of two bytes or more:
 *         u32 the number that escape
 *         two streams: the lower and the upper byte of those elements' top 16 bits
 *         one stream for each remaining plane of all the differences, the lowest first */
#ifndef CODECS_GROUPED_H
#define CODECS_GROUPED_H

#include "codecs/workspace.h"

int grouped_encode(struct codec *codec, const struct block *block, const uint8_t *plain,
                   struct buffer *out, struct error *err);
/* `out` may be the base. */
int grouped_decode(struct codec *codec, const struct block *block, struct bytes *in, uint8_t *out,
                   struct error *err);

#endif
