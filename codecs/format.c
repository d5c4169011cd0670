#include "codecs/format.h"

#include "base/endian.h"

struct element format_element(enum dtype dtype)
{
    switch (dtype) {
    case DTYPE_BF16:
        return (struct element){2, true, 7};
    case DTYPE_F16:
        return (struct element){2, true, 10};
    case DTYPE_F32:
    case DTYPE_C64:
        return (struct element){4, true, 7};
    case DTYPE_F64:
    case DTYPE_C128:
        return (struct element){8, true, 4};
    case DTYPE_U16:
    case DTYPE_I16:
        return (struct element){2, false, 12};
    case DTYPE_U32:
    case DTYPE_I32:
    case DTYPE_STR:
        return (struct element){4, false, 12};
    case DTYPE_U64:
    case DTYPE_I64:
        return (struct element){8, false, 12};
    default:
        return (struct element){1, false, 11};
    }
}

int format_append_u32(struct buffer *out, size_t value, struct error *err)
{
    uint8_t bytes[sizeof(uint32_t)];

    endian_store_u32le(bytes, (uint32_t)value);
    return buffer_append(out, bytes, sizeof bytes, err);
}

int format_take(struct bytes *in, size_t size, const uint8_t **out, struct error *err)
{
    if (size > in->size)
        return format_damaged(err, "is cut short");
    *out = in->data;
    in->data += size;
    in->size -= size;
    return 0;
}

int format_take_u32(struct bytes *in, size_t most, size_t *out, struct error *err)
{
    const uint8_t *bytes;

    if (format_take(in, sizeof(uint32_t), &bytes, err) < 0)
        return -1;
    *out = endian_load_u32le(bytes);
    return *out > most ? format_damaged(err, "holds a number that is too large") : 0;
}
