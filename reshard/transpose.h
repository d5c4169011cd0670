/* Transposes a block of elements that is small enough for the processor's cache. */
#ifndef RESHARD_TRANSPOSE_H
#define RESHARD_TRANSPOSE_H

#include <stddef.h>
#include <stdint.h>

/* Element j of row i of `in` becomes element i of row j of `out`. Strides are in bytes. */
struct transposition {
    const uint8_t *in;
    uint8_t *out;
    size_t in_rows, out_rows;
    size_t in_stride, out_stride;
};

void transpose_block(struct transposition block, size_t element_size);

#endif
