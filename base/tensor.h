/* What is known of a tensor without its bytes. Formats and layouts meet only through this. */
#ifndef BASE_TENSOR_H
#define BASE_TENSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/dtype.h"

struct shape {
    uint32_t ndim;        /* At most LIMIT_DIMS; 0 for a scalar. */
    const uint64_t *dims; /* Borrowed. */
};

/* The values are stored. */
enum tensor_flag {
    /* I8 whose bytes each hold two 4-bit values; the shape counts bytes. */
    TENSOR_INT4 = 1 << 0,
    /* BF16 as MindSpore 2.2 wrote it: four bytes per element, of which the high two count. */
    TENSOR_WIDE_BF16 = 1 << 1,
    /* A MapParameter. Its bytes are whole .ckpt records; dtype and shape describe its values. */
    TENSOR_MAP = 1 << 2,
    /* Random-operator state. Its bytes are whole .ckpt records; the dtype is U8. */
    TENSOR_RANDOM_OP = 1 << 3,
    /* A MapParameter that holds only what changed since an earlier save. */
    TENSOR_INCREMENTAL = 1 << 4,
};

struct tensor {
    const char *name; /* Borrowed; valid UTF-8 with no NUL. */
    struct shape shape;
    uint64_t bytes; /* As stored. */
    enum dtype dtype;
    uint32_t flags;
};

enum { SHAPE_TEXT_SIZE = 160 };

/* False if the count does not fit in 63 bits. */
bool shape_elements(struct shape shape, uint64_t *out);
/* False if the size does not fit in 63 bits or is no whole number of bytes. */
bool shape_bytes(struct shape shape, enum dtype dtype, uint64_t *out);
bool shape_equal(struct shape a, struct shape b);
int shape_copy(struct shape shape, struct arena *arena, struct shape *out, struct error *err);
/* Writes "[2, 3]" for a message, shortened if need be, and returns `text`. */
const char *shape_text(struct shape shape, char text[SHAPE_TEXT_SIZE]);

/* Whether the bytes are records that pass through whole instead of elements that can be cut. */
bool tensor_is_opaque(const struct tensor *tensor);
/* Whether it is a string or has exactly one element: such values may differ between ranks. */
bool tensor_is_value(const struct tensor *tensor);

#endif
