#include "base/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"

bool shape_elements(struct shape shape, uint64_t *out)
{
    uint64_t count = 1;
    bool empty = false;

    /* An empty tensor's other dimensions are checked too, since strides are made from them. */
    for (uint32_t i = 0; i < shape.ndim; i++) {
        empty = empty || shape.dims[i] == 0;
        if (!checked_mul(count, max_u64(shape.dims[i], 1), &count) || count > INT64_MAX)
            return false;
    }
    *out = empty ? 0 : count;
    return true;
}

bool shape_bytes(struct shape shape, enum dtype dtype, uint64_t *out)
{
    uint64_t bits = dtype_bits(dtype);
    uint64_t count, size;

    if (!shape_elements(shape, &count) || count % 8 * bits % 8 != 0)
        return false;
    if (!checked_mul(count / 8, bits, &size) || !checked_add(size, count % 8 * bits / 8, &size) ||
        size > INT64_MAX)
        return false;
    *out = size;
    return true;
}

bool shape_equal(struct shape a, struct shape b)
{
    return a.ndim == b.ndim &&
           (a.ndim == 0 || memcmp(a.dims, b.dims, a.ndim * sizeof *a.dims) == 0);
}

int shape_copy(struct shape shape, struct arena *arena, struct shape *out, struct error *err)
{
    uint64_t *dims = arena_alloc(arena, shape.ndim, sizeof *dims, err);

    if (!dims)
        return -1;
    for (uint32_t i = 0; i < shape.ndim; i++)
        dims[i] = shape.dims[i];
    *out = (struct shape){shape.ndim, dims};
    return 0;
}

const char *shape_text(struct shape shape, char text[SHAPE_TEXT_SIZE])
{
    enum { ROOM_FOR_ONE_MORE = 32 };
    size_t used = 1;
    uint32_t i = 0;

    text[0] = '[';
    for (; i < shape.ndim && used < SHAPE_TEXT_SIZE - ROOM_FOR_ONE_MORE; i++)
        used += (size_t)snprintf(text + used, SHAPE_TEXT_SIZE - used, "%s%" PRIu64, i ? ", " : "",
                                 shape.dims[i]);
    snprintf(text + used, SHAPE_TEXT_SIZE - used, "%s]", i < shape.ndim ? ", ..." : "");
    return text;
}

bool tensor_is_opaque(const struct tensor *tensor)
{
    return (tensor->flags & (TENSOR_MAP | TENSOR_RANDOM_OP)) != 0;
}

bool tensor_is_value(const struct tensor *tensor)
{
    uint64_t count;

    if (tensor_is_opaque(tensor))
        return false;
    return tensor->dtype == DTYPE_STR || (shape_elements(tensor->shape, &count) && count == 1);
}
