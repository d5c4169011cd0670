/* Chooses the method of one block, and reads a block of any method. */
#ifndef CODECS_BLOCK_H
#define CODECS_BLOCK_H

#include "codecs/workspace.h"

/* Appends at most one byte more than the elements take. */
int block_encode(struct codec *codec, const struct block *block, const uint8_t *plain,
                 struct buffer *out, struct error *err);
/* `out` may be the base. */
int block_decode(struct codec *codec, const struct block *block, struct bytes encoded, uint8_t *out,
                 struct error *err);

#endif
