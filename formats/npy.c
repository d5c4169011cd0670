#include "formats/npy.h"

#include <inttypes.h>

enum { PREAMBLE_SIZE = 10, ALIGNMENT = 64 };

static const char *const DESCRIPTIONS[DTYPE_COUNT] = {
    [DTYPE_BOOL] = "|b1", [DTYPE_U8] = "|u1",    [DTYPE_I8] = "|i1",  [DTYPE_U16] = "<u2",
    [DTYPE_I16] = "<i2",  [DTYPE_U32] = "<u4",   [DTYPE_I32] = "<i4", [DTYPE_U64] = "<u8",
    [DTYPE_I64] = "<i8",  [DTYPE_F16] = "<f2",   [DTYPE_F32] = "<f4", [DTYPE_F64] = "<f8",
    [DTYPE_C64] = "<c8",  [DTYPE_C128] = "<c16", [DTYPE_STR] = "<U",
};

static int append_dictionary(struct buffer *out, const struct tensor *tensor, struct error *err)
{
    if (buffer_printf(out, err, "{'descr': '%s", DESCRIPTIONS[tensor->dtype]) < 0)
        return -1;
    if (tensor->dtype == DTYPE_STR && buffer_printf(out, err, "%" PRIu64, tensor->bytes / 4) < 0)
        return -1;
    if (buffer_append_text(out, "', 'fortran_order': False, 'shape': (", err) < 0)
        return -1;
    /* The comma after each dimension makes a tuple even of one. */
    for (uint32_t i = 0; i < tensor->shape.ndim; i++) {
        if (buffer_printf(out, err, "%" PRIu64 ",", tensor->shape.dims[i]) < 0)
            return -1;
    }
    return buffer_append_text(out, ")}", err);
}

int npy_header(struct buffer *out, const struct tensor *tensor, struct error *err)
{
    size_t start = out->size, length;

    if (tensor_is_opaque(tensor))
        return error_set(err, ERROR_IMPOSSIBLE,
                         "tensor '%s' is a set of MindSpore records, not an array; fetch it with "
                         "weights.ckpt",
                         tensor->name);
    if (!DESCRIPTIONS[tensor->dtype])
        return error_set(err, ERROR_IMPOSSIBLE,
                         "tensor '%s' is %s, which numpy lacks; %sleave out format=npy for the raw "
                         "bytes",
                         tensor->name, dtype_name(tensor->dtype),
                         dtype_is_castable(tensor->dtype) ? "add dtype=f32, or " : "");
    if (buffer_append(out, "\x93NUMPY\x01\0\0\0", PREAMBLE_SIZE, err) < 0 ||
        append_dictionary(out, tensor, err) < 0 ||
        buffer_append_fill(out, ' ', ALIGNMENT - 1 - (out->size - start) % ALIGNMENT, err) < 0 ||
        buffer_append_text(out, "\n", err) < 0)
        return -1;
    /* LIMIT_DIMS keeps this far below the 16 bits of version 1.0. */
    length = out->size - start - PREAMBLE_SIZE;
    out->data[start + PREAMBLE_SIZE - 2] = (uint8_t)length;
    out->data[start + PREAMBLE_SIZE - 1] = (uint8_t)(length >> 8);
    return 0;
}
