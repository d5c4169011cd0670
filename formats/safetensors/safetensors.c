#include "formats/safetensors/safetensors.h"

#include <inttypes.h>

#include "base/endian.h"
#include "base/limits.h"
#include "base/table.h"
#include "base/text.h"
#include "formats/input.h"

enum { LENGTH_SIZE = 8, ALIGNMENT = 8, CRC_DIGITS = 10 };

bool safetensors_has_dtype(enum dtype dtype)
{
    return dtype != DTYPE_NONE && dtype != DTYPE_C128 && dtype != DTYPE_HIF8 && dtype != DTYPE_STR;
}

static int cannot_hold(const struct tensor *tensor, const char *what, struct error *err)
{
    return error_set(err, ERROR_IMPOSSIBLE,
                     "tensor '%s' is %s, which safetensors cannot hold; ask for .ckpt, or leave it "
                     "out with exclude=",
                     tensor->name, what);
}

int safetensors_check_tensor(const struct tensor *tensor, struct error *err)
{
    if (tensor->flags & TENSOR_MAP)
        return cannot_hold(tensor, "a MapParameter hash table", err);
    if (tensor->flags & TENSOR_RANDOM_OP)
        return cannot_hold(tensor, "random-operator state", err);
    if (tensor->flags & TENSOR_WIDE_BF16)
        return cannot_hold(tensor, "BF16 in four bytes", err);
    if (!safetensors_has_dtype(tensor->dtype))
        return cannot_hold(tensor, dtype_name(tensor->dtype), err);
    if (strcmp(tensor->name, SAFETENSORS_METADATA) == 0)
        return cannot_hold(tensor, "under a reserved name", err);
    return 0;
}

int safetensors_compare(const struct tensor *a, const struct tensor *b)
{
    unsigned a_bits = dtype_bits(a->dtype), b_bits = dtype_bits(b->dtype);

    if (a_bits != b_bits)
        return a_bits > b_bits ? -1 : 1;
    return strcmp(a->name, b->name);
}

static struct bytes bytes_of(const char *text)
{
    return (struct bytes){(const uint8_t *)text, strlen(text)};
}

/* Starts a member of the object that `out` ends in. */
static int append_key(struct buffer *out, struct bytes key, struct error *err)
{
    if ((out->data[out->size - 1] != '{' && buffer_append_text(out, ",", err) < 0) ||
        text_append_json(out, key.data, key.size, err) < 0)
        return -1;
    return buffer_append_text(out, ":", err);
}

static int append_pair(struct buffer *out, struct bytes key, struct bytes value, struct error *err)
{
    return append_key(out, key, err) < 0 ? -1 : text_append_json(out, value.data, value.size, err);
}

/* Writes the Int4 marks, and enters each tensor's name among the keys that are taken. */
static int append_marks(struct buffer *out, const struct safetensors_contents *contents,
                        struct table *taken, struct error *err)
{
    for (size_t i = 0; i < contents->tensor_count; i++) {
        const struct tensor *tensor = &contents->tensors[i];

        if (contents->has_crc && strcmp(tensor->name, SAFETENSORS_CRC_KEY) == 0)
            return cannot_hold(tensor, "named as the CRC and beside one", err);
        if (tensor->flags & TENSOR_INT4 &&
            append_pair(out, bytes_of(tensor->name), bytes_of(SAFETENSORS_INT4_MARK), err) < 0)
            return -1;
        if (contents->metadata_count > 0 && table_put_text(taken, tensor->name, 0, err) < 0)
            return -1;
    }
    return 0;
}

static int append_pairs(struct buffer *out, const struct safetensors_contents *contents,
                        struct error *err)
{
    struct table taken = {0};
    int rc = append_marks(out, contents, &taken, err);

    for (size_t i = 0; rc == 0 && i < contents->metadata_count; i++) {
        struct bytes key = contents->metadata[i].key;

        if (input_is(key, SAFETENSORS_CRC_KEY) || table_get(&taken, key.data, key.size, NULL))
            continue;
        if (table_put(&taken, key.data, key.size, 0, err) < 0 ||
            append_pair(out, key, contents->metadata[i].value, err) < 0)
            rc = -1;
    }
    table_release(&taken);
    return rc;
}

static int append_crc(struct buffer *out, const struct safetensors_contents *contents,
                      struct error *err)
{
    size_t start;

    if (append_key(out, bytes_of(SAFETENSORS_CRC_KEY), err) < 0)
        return -1;
    start = out->size;
    if (buffer_printf(out, err, "\"%" PRIu32 "\"", contents->crc) < 0)
        return -1;
    /* MindSpore compares the text, so the padding that fixes the size goes outside the quotes. */
    return buffer_append_fill(out, ' ', start + CRC_DIGITS + 2 + contents->marks_crc - out->size,
                              err);
}

static int append_metadata(struct buffer *out, const struct safetensors_contents *contents,
                           struct error *err)
{
    static const char OPENING[] = "\"" SAFETENSORS_METADATA "\":{";
    size_t start = out->size;

    if (buffer_append_text(out, OPENING, err) < 0 || append_pairs(out, contents, err) < 0 ||
        (contents->has_crc && append_crc(out, contents, err) < 0))
        return -1;
    if (out->size > start + strlen(OPENING))
        return buffer_append_text(out, "}", err);
    /* Some loaders take any metadata, even none in braces, as a promise of their own keys. */
    out->size = start;
    return 0;
}

static int append_numbers(struct buffer *out, const uint64_t *numbers, size_t count,
                          struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        if ((i > 0 && buffer_append_text(out, ",", err) < 0) ||
            buffer_append_decimal(out, numbers[i], err) < 0)
            return -1;
    }
    return 0;
}

/* A view's first byte waits for this once per tensor, and printf would triple its cost. */
static int append_tensor(struct buffer *out, const struct tensor *tensor, uint64_t offset,
                         struct error *err)
{
    const uint64_t span[] = {offset, offset + tensor->bytes};

    if (append_key(out, bytes_of(tensor->name), err) < 0 ||
        buffer_append_text(out, "{\"dtype\":\"", err) < 0 ||
        buffer_append_text(out, dtype_name(tensor->dtype), err) < 0 ||
        buffer_append_text(out, "\",\"shape\":[", err) < 0 ||
        append_numbers(out, tensor->shape.dims, tensor->shape.ndim, err) < 0 ||
        buffer_append_text(out, "],\"data_offsets\":[", err) < 0 ||
        append_numbers(out, span, 2, err) < 0)
        return -1;
    return buffer_append_text(out, "]}", err);
}

int safetensors_header(struct buffer *out, const struct safetensors_contents *contents,
                       struct error *err)
{
    size_t start = out->size + LENGTH_SIZE;
    uint64_t offset = 0;

    if (buffer_append_fill(out, 0, LENGTH_SIZE, err) < 0 || buffer_append_text(out, "{", err) < 0 ||
        append_metadata(out, contents, err) < 0)
        return -1;
    for (size_t i = 0; i < contents->tensor_count && out->size - start <= LIMIT_SAFETENSORS_HEADER;
         i++) {
        if (append_tensor(out, &contents->tensors[i], offset, err) < 0)
            return -1;
        offset += contents->tensors[i].bytes;
    }
    if (buffer_append_text(out, "}", err) < 0 ||
        buffer_append_fill(out, ' ', (start - out->size) % ALIGNMENT, err) < 0)
        return -1;
    if (out->size - start > LIMIT_SAFETENSORS_HEADER)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "the header for %zu tensors passes the %d bytes that safetensors allows; "
                         "ask for .ckpt, or for a part with include=",
                         contents->tensor_count, LIMIT_SAFETENSORS_HEADER);
    endian_store_u64le(out->data + start - LENGTH_SIZE, out->size - start);
    return 0;
}
