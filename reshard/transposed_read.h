/* Reads any byte range of the transpose of a stack of matrices that can only be read by byte
 * ranges, such as a concatenation. A single part needs none of this: its gather transposes it. */
#ifndef RESHARD_TRANSPOSED_READ_H
#define RESHARD_TRANSPOSED_READ_H

#include "base/error.h"
#include "base/tensor.h"

struct transposed_source {
    const struct tensor *result; /* The transpose. Its elements are whole bytes. */
    /* Reads from the matrices as they are before the transposition. */
    int (*read)(void *context, uint64_t offset, uint8_t *out, size_t size, struct error *err);
    void *context;
};

/* Passes once over the rows of each matrix that the range touches, and allocates nothing. */
int transposed_read(const struct transposed_source *source, uint64_t offset, uint8_t *out,
                    size_t size, struct error *err);
/* The bytes of one matrix. */
uint64_t transposed_matrix_size(const struct tensor *result);

#endif
