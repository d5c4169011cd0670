#include "formats/mindspore/ckpt.h"

#include "formats/input.h"
#include "formats/mindspore/protobuf.h"

#define INT4_NAME "Int4"

static const char *const TYPE_NAMES[DTYPE_COUNT] = {
    [DTYPE_BOOL] = "Bool",
    [DTYPE_U8] = "UInt8",
    [DTYPE_I8] = "Int8",
    [DTYPE_U16] = "UInt16",
    [DTYPE_I16] = "Int16",
    [DTYPE_U32] = "UInt32",
    [DTYPE_I32] = "Int32",
    [DTYPE_U64] = "UInt64",
    [DTYPE_I64] = "Int64",
    [DTYPE_F16] = "Float16",
    [DTYPE_BF16] = "BFloat16",
    [DTYPE_F32] = "Float32",
    [DTYPE_F64] = "Float64",
    [DTYPE_C64] = "Complex64",
    [DTYPE_C128] = "Complex128",
    [DTYPE_F8_E4M3] = "Float8E4M3FN",
    [DTYPE_F8_E5M2] = "Float8E5M2",
    [DTYPE_HIF8] = "HiFloat8",
    [DTYPE_STR] = "str",
};

/* The spellings that MindSpore's reader expected up to 1.5. */
static const char *const OLD_TYPE_NAMES[DTYPE_COUNT] = {
    [DTYPE_U8] = "Uint8",
    [DTYPE_U16] = "Uint16",
    [DTYPE_U32] = "Uint32",
    [DTYPE_U64] = "Uint64",
};

/* MindSpore's name for the tensor's type, or NULL if it has none. */
static const char *ckpt_type_name(enum dtype dtype, uint32_t flags)
{
    return dtype == DTYPE_I8 && flags & TENSOR_INT4 ? INT4_NAME : TYPE_NAMES[dtype];
}

enum dtype ckpt_type_parse(struct bytes name, uint32_t *flags)
{
    if (input_is(name, INT4_NAME)) {
        *flags |= TENSOR_INT4;
        return DTYPE_I8;
    }
    for (enum dtype dtype = DTYPE_BOOL; dtype < DTYPE_COUNT; dtype++) {
        if ((TYPE_NAMES[dtype] && input_is(name, TYPE_NAMES[dtype])) ||
            (OLD_TYPE_NAMES[dtype] && input_is(name, OLD_TYPE_NAMES[dtype])))
            return dtype;
    }
    return DTYPE_NONE;
}

int ckpt_check_tensor(const struct tensor *tensor, struct error *err)
{
    if (tensor_is_opaque(tensor))
        return 0;
    if (!TYPE_NAMES[tensor->dtype])
        return error_set(err, ERROR_IMPOSSIBLE,
                         "tensor '%s' is %s, a dtype that .ckpt lacks; ask for safetensors, or "
                         "leave it out with exclude=",
                         tensor->name, dtype_name(tensor->dtype));
    if (tensor->shape.ndim == 1 && tensor->shape.dims[0] == 0)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "tensor '%s' has the shape [0], which in a .ckpt means a scalar; ask for "
                         "safetensors, or leave it out with exclude=",
                         tensor->name);
    return 0;
}

uint64_t ckpt_record_count(const struct tensor *tensor)
{
    /* MindSpore reads a string from one record, and a wide BF16 is known by its record's size. */
    if (tensor_is_opaque(tensor) || tensor->dtype == DTYPE_STR || tensor->flags & TENSOR_WIDE_BF16)
        return 1;
    return max_u64(div_ceil_u64(tensor->bytes, CKPT_RECORD_DATA), 1);
}

struct ckpt_span ckpt_record_span(const struct tensor *tensor, uint64_t record)
{
    uint64_t offset = record * CKPT_RECORD_DATA;
    bool is_last = record + 1 == ckpt_record_count(tensor);

    return (struct ckpt_span){offset, is_last ? tensor->bytes - offset : CKPT_RECORD_DATA};
}

/* The size of a key followed by a number, be it a value or a length. */
static uint64_t number_size(uint64_t number)
{
    uint8_t scratch[VARINT_MAX_SIZE];

    return 1 + varint_store(scratch, number);
}

static uint64_t field_size(uint64_t length)
{
    return number_size(length) + length;
}

static int append_number(struct buffer *out, uint8_t key, uint64_t number, struct error *err)
{
    uint8_t bytes[1 + VARINT_MAX_SIZE] = {key};

    return buffer_append(out, bytes, 1 + varint_store(bytes + 1, number), err);
}

static int append_text(struct buffer *out, uint8_t key, const char *text, struct error *err)
{
    return append_number(out, key, strlen(text), err) < 0 ? -1 : buffer_append_text(out, text, err);
}

int ckpt_record_header(struct buffer *out, const struct tensor *tensor, uint64_t record,
                       struct error *err)
{
    static const uint64_t STRING_DIMS[] = {0};
    bool is_string = tensor->dtype == DTYPE_STR;
    struct shape shape = is_string ? (struct shape){1, STRING_DIMS} : tensor->shape;
    const char *type = ckpt_type_name(tensor->dtype, tensor->flags);
    /* MindSpore cannot load a string of no bytes, so the header supplies one NUL character. */
    size_t filler = is_string && tensor->bytes == 0 ? 4 : 0;
    uint64_t content = ckpt_record_span(tensor, record).size + filler, body, whole;

    if (tensor_is_opaque(tensor))
        return 0;
    body = field_size(strlen(type)) + field_size(content);
    for (uint32_t i = 0; i < shape.ndim; i++)
        body += number_size(shape.dims[i]);
    whole = field_size(strlen(tensor->name)) + field_size(body);
    if (append_number(out, KEY_RECORD, whole, err) < 0 ||
        append_text(out, KEY_TAG, tensor->name, err) < 0 ||
        append_number(out, KEY_TENSOR, body, err) < 0)
        return -1;
    for (uint32_t i = 0; i < shape.ndim; i++) {
        if (append_number(out, KEY_DIM, shape.dims[i], err) < 0)
            return -1;
    }
    if (append_text(out, KEY_TYPE, type, err) < 0 ||
        append_number(out, KEY_CONTENT, content, err) < 0)
        return -1;
    return buffer_append_fill(out, 0, filler, err);
}

void ckpt_trailer(uint32_t crc, uint8_t out[CKPT_TRAILER_SIZE])
{
    static const uint8_t BLANK[CKPT_TRAILER_SIZE] = CKPT_TRAILER_MARK;

    memcpy(out, BLANK, sizeof BLANK);
    for (unsigned i = 0; i < sizeof crc; i++)
        out[CKPT_TRAILER_SIZE - 1 - i] = (uint8_t)(crc >> 8 * i);
}
