#include "tests/unit/formats/oracle.h"

#include <string.h>

#include "base/checked.h"
#include "formats/mindspore/ckpt.h"
#include "proto/checkpoint.pb-c.h"

static bool record_agrees(const Ckpt__Tensor *record, const struct transcript_tensor *kept,
                          size_t *offset)
{
    const struct tensor *tensor = &kept->tensor;
    struct bytes type = {(const uint8_t *)record->tensor_type, strlen(record->tensor_type)};
    struct shape shape = {(uint32_t)record->n_dims, (const uint64_t *)record->dims};
    size_t size = record->tensor_content.len;
    uint32_t flags = 0;

    if (tensor->flags & TENSOR_RANDOM_OP)
        return strcmp(record->tensor_type, "random_op") == 0;
    if (tensor->dtype == DTYPE_STR || (shape.ndim == 1 && shape.dims[0] == 0 && size > 0))
        shape.ndim = 0;
    if (ckpt_type_parse(type, &flags) != tensor->dtype || !shape_equal(shape, tensor->shape) ||
        size > kept->content.size - *offset)
        return false;
    *offset += size;
    return size == 0 ||
           memcmp(record->tensor_content.data, kept->content.data + *offset - size, size) == 0;
}

static bool values_agree(const Ckpt__Checkpoint *file, const struct transcript *parsed)
{
    size_t at = 0;

    for (size_t i = 0; i < parsed->tensor_count; i++) {
        const struct transcript_tensor *kept = &parsed->tensors[i];
        size_t first = at, offset = 0;

        for (; at < file->n_value && strcmp(file->value[at]->tag, kept->tensor.name) == 0; at++) {
            bool is_map = file->value[at]->content_case == CKPT__VALUE__CONTENT_MAPTENSOR;

            if (is_map != ((kept->tensor.flags & TENSOR_MAP) != 0) ||
                (!is_map && !record_agrees(file->value[at]->tensor, kept, &offset)))
                return false;
        }
        if (at == first || (!tensor_is_opaque(&kept->tensor) && offset != kept->content.size))
            return false;
    }
    return at == file->n_value;
}

bool oracle_protobuf_agrees(const struct transcript *parsed)
{
    size_t size = parsed->stream.size - (parsed->summary.crc == CRC_ABSENT ? 0 : CKPT_TRAILER_SIZE);
    Ckpt__Checkpoint *file = ckpt__checkpoint__unpack(NULL, size, parsed->stream.data);
    bool agrees = file && values_agree(file, parsed);

    ckpt__checkpoint__free_unpacked(file, NULL);
    return agrees;
}

int oracle_encrypt(struct buffer *out, enum cipher_mode mode, struct bytes key, struct bytes plain,
                   size_t frame_size, struct error *err)
{
    struct cipher *cipher = NULL;
    int rc = cipher_new(mode, key, &cipher, err);

    for (size_t at = 0; rc == 0 && at < plain.size; at += frame_size) {
        size_t size = min_u64(frame_size, plain.size - at), start = out->size;

        rc = buffer_append_fill(out, 0, cipher_frame_size(mode, size), err);
        if (rc == 0) {
            memcpy(out->data + start + cipher_header_size(mode), plain.data + at, size);
            rc = cipher_encrypt_frame(cipher, out->data + start, size, err);
        }
    }
    cipher_free(cipher);
    return rc;
}

bool oracle_window_agrees(const struct transcript *parsed, struct bytes file, struct bytes key,
                          size_t frame, uint64_t offset, size_t size)
{
    const struct cipher_frame *entry = &parsed->frames[frame];
    struct cipher_window window = cipher_window_for(parsed->summary.cipher, offset, size);
    struct cipher *cipher = NULL;
    struct buffer copy = {0};
    struct error err;
    bool agrees =
        window.size <= size + CIPHER_WINDOW_SLACK &&
        entry->offset + window.offset + window.size <= file.size &&
        buffer_append(&copy, file.data + entry->offset + window.offset, window.size, &err) == 0 &&
        cipher_new(parsed->summary.cipher, key, &cipher, &err) == 0 &&
        cipher_decrypt_window(cipher, entry->iv, window, copy.data, &err) == 0 &&
        memcmp(copy.data + window.skip, parsed->stream.data + entry->plain_offset + offset, size) ==
            0;

    cipher_free(cipher);
    buffer_release(&copy);
    return agrees;
}
