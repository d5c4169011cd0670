/* What a codec owns. The methods of a block share its scratch memory, and keep nothing there. */
#ifndef CODECS_WORKSPACE_H
#define CODECS_WORKSPACE_H

#include "codecs/stream.h"

struct codec {
    struct stream_coder streams;
    struct buffer planes;
    struct buffer runs;
    struct buffer positions; /* Of changes, or the group of each element. */
    struct buffer rounded;   /* One block of a master, as BF16. */
};

/* Points rows[0..row_count) into `scratch`. Each has room for `size` and KERNEL_SLACK bytes. */
int workspace_rows(struct buffer *scratch, size_t row_count, size_t size, uint8_t **rows,
                   struct error *err);

#endif
