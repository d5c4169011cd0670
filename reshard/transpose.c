#include "reshard/transpose.h"

#include <string.h>

/* Inlined with a constant size, each copy is a pair of moves. */
static inline void transpose_elements(struct transposition block, size_t size)
{
    for (size_t j = 0; j < block.out_rows; j++) {
        const uint8_t *in = block.in + j * size;
        uint8_t *out = block.out + j * block.out_stride;

#pragma GCC unroll 8
        for (size_t i = 0; i < block.in_rows; i++)
            memcpy(out + i * size, in + i * block.in_stride, size);
    }
}

void transpose_block(struct transposition block, size_t element_size)
{
    switch (element_size) {
    case 1:
        transpose_elements(block, 1);
        break;
    case 2:
        transpose_elements(block, 2);
        break;
    case 4:
        transpose_elements(block, 4);
        break;
    case 8:
        transpose_elements(block, 8);
        break;
    default:
        transpose_elements(block, element_size);
    }
}
