/* Turns a file record into the columns of proto/file_record.proto. */
#include <string.h>

#include "base/endian.h"
#include "checkpoint/record/record_rules.h"
#include "proto/file_record.pb-c.h"

/* The message borrows from the record, from the arena and from these buffers. */
struct encoder {
    Record__FileRecord message;
    Record__Encryption encryption;
    struct arena arena;
    struct buffer names, digests, values;
};

static ProtobufCBinaryData borrow(const void *data, size_t size)
{
    return (ProtobufCBinaryData){.len = size, .data = (uint8_t *)data};
}

static int encode_blobs(struct encoder *enc, const struct file_record *record, struct error *err)
{
    const struct file_map *map = &record->map;
    Record__FileRecord *msg = &enc->message;
    size_t count = map->blob_count, held = 0;
    struct digest *digests;

    for (size_t i = 0; i < count; i++)
        held += map->blobs[i].held != NULL;
    if (!(digests = arena_alloc(&enc->arena, count, sizeof *digests, err)) ||
        !(msg->blob_sizes = arena_alloc(&enc->arena, count, sizeof(uint32_t), err)) ||
        !(msg->blob_head_crcs = arena_alloc(&enc->arena, count, sizeof(uint32_t), err)) ||
        !(msg->held_blobs = arena_alloc(&enc->arena, held, sizeof(uint32_t), err)) ||
        !(msg->held_bytes = arena_alloc(&enc->arena, held, sizeof *msg->held_bytes, err)))
        return -1;
    for (size_t i = 0; i < count; i++) {
        const struct file_blob *blob = &map->blobs[i];

        digests[i] = blob->digest;
        msg->blob_sizes[msg->n_blob_sizes++] = blob->size;
        if (record->has_head_crcs)
            msg->blob_head_crcs[msg->n_blob_head_crcs++] = blob->head_crc;
        if (blob->held) {
            msg->held_blobs[msg->n_held_blobs++] = (uint32_t)i;
            msg->held_bytes[msg->n_held_bytes++] = borrow(blob->held, blob->size);
        }
    }
    msg->blob_digests = borrow(digests, count * sizeof *digests);
    return 0;
}

static int encode_spans(struct arena *arena, const struct file_span *spans, size_t count,
                        uint64_t **targets, uint64_t **sizes, struct error *err)
{
    if (!(*targets = arena_alloc(arena, count, sizeof **targets, err)) ||
        !(*sizes = arena_alloc(arena, count, sizeof **sizes, err)))
        return -1;
    for (size_t i = 0; i < count; i++) {
        (*targets)[i] = spans[i].target;
        (*sizes)[i] = spans[i].size;
    }
    return 0;
}

static int allocate_piece_columns(struct encoder *enc, const struct file_record *record,
                                  struct error *err)
{
    Record__FileRecord *msg = &enc->message;
    struct arena *arena = &enc->arena;
    size_t count = record->piece_count, dims = 0, values = 0;

    for (size_t i = 0; i < count; i++) {
        dims += record->pieces[i].tensor.shape.ndim;
        values += record->pieces[i].value != NULL;
    }
    if (!(msg->piece_dtypes = arena_alloc(arena, count, sizeof(uint32_t), err)) ||
        !(msg->piece_flags = arena_alloc(arena, count, sizeof(uint32_t), err)) ||
        !(msg->piece_ndims = arena_alloc(arena, count, sizeof(uint32_t), err)) ||
        !(msg->piece_sizes = arena_alloc(arena, count, sizeof(uint64_t), err)) ||
        !(msg->piece_locations = arena_alloc(arena, count, sizeof(uint64_t), err)) ||
        !(msg->dims = arena_alloc(arena, dims, sizeof(uint64_t), err)) ||
        !(msg->value_pieces = arena_alloc(arena, values, sizeof(uint32_t), err)) ||
        !(msg->value_sizes = arena_alloc(arena, values, sizeof(uint32_t), err)))
        return -1;
    return 0;
}

static int encode_pieces(struct encoder *enc, const struct file_record *record, struct error *err)
{
    Record__FileRecord *msg = &enc->message;

    if (allocate_piece_columns(enc, record, err) < 0)
        return -1;
    for (size_t i = 0; i < record->piece_count; i++) {
        const struct piece *piece = &record->pieces[i];
        const struct tensor *tensor = &piece->tensor;

        msg->piece_dtypes[msg->n_piece_dtypes++] = tensor->dtype;
        msg->piece_flags[msg->n_piece_flags++] = tensor->flags;
        msg->piece_ndims[msg->n_piece_ndims++] = tensor->shape.ndim;
        msg->piece_sizes[msg->n_piece_sizes++] = tensor->bytes;
        msg->piece_locations[msg->n_piece_locations++] = piece->location;
        for (uint32_t dim = 0; dim < tensor->shape.ndim; dim++)
            msg->dims[msg->n_dims++] = tensor->shape.dims[dim];
        if (buffer_append(&enc->names, tensor->name, strlen(tensor->name) + 1, err) < 0)
            return -1;
        if (!record_piece_owns_blobs(&record->map, piece) &&
            buffer_append(&enc->digests, &piece->digest, DIGEST_SIZE, err) < 0)
            return -1;
        if (!piece->value)
            continue;
        msg->value_pieces[msg->n_value_pieces++] = (uint32_t)i;
        msg->value_sizes[msg->n_value_sizes++] = (uint32_t)tensor->bytes;
        if (buffer_append(&enc->values, piece->value, tensor->bytes, err) < 0)
            return -1;
    }
    msg->piece_names = borrow(enc->names.data, enc->names.size);
    msg->digests = borrow(enc->digests.data, enc->digests.size);
    msg->values = borrow(enc->values.data, enc->values.size);
    return 0;
}

static int encode_views(struct encoder *enc, const struct file_record *record, struct error *err)
{
    Record__FileRecord *msg = &enc->message;
    struct arena *arena = &enc->arena;
    size_t views = 0, strides = 0;

    for (size_t i = 0; i < record->piece_count; i++) {
        views += record->pieces[i].is_view;
        strides += record->pieces[i].strides ? record->pieces[i].tensor.shape.ndim : 0;
    }
    if (!(msg->view_pieces = arena_alloc(arena, views, sizeof(uint32_t), err)) ||
        !(msg->view_is_strided = arena_alloc(arena, views, sizeof(protobuf_c_boolean), err)) ||
        !(msg->strides = arena_alloc(arena, strides, sizeof(uint64_t), err)))
        return -1;
    for (size_t i = 0; i < record->piece_count; i++) {
        const struct piece *piece = &record->pieces[i];

        if (!piece->is_view)
            continue;
        msg->view_pieces[msg->n_view_pieces++] = (uint32_t)i;
        msg->view_is_strided[msg->n_view_is_strided++] = piece->strides != NULL;
        for (uint32_t dim = 0; piece->strides && dim < piece->tensor.shape.ndim; dim++)
            msg->strides[msg->n_strides++] = piece->strides[dim];
    }
    return 0;
}

static int encode_pairs(struct arena *arena, const struct file_pair *pairs, size_t count,
                        Record__Pair ***out, struct error *err)
{
    Record__Pair *items = arena_alloc(arena, count, sizeof *items, err);

    if (!items || !(*out = arena_alloc(arena, count, sizeof **out, err)))
        return -1;
    for (size_t i = 0; i < count; i++) {
        record__pair__init(&items[i]);
        items[i].key = borrow(pairs[i].key, pairs[i].key_size);
        items[i].value = borrow(pairs[i].value, pairs[i].value_size);
        (*out)[i] = &items[i];
    }
    return 0;
}

static int encode_encryption(struct encoder *enc, const struct file_encryption *encryption,
                             struct error *err)
{
    Record__Encryption *msg = &enc->encryption;

    enc->message.encryption = msg;
    msg->cipher = encryption->cipher;
    msg->key_check = borrow(&encryption->key_check, DIGEST_SIZE);
    msg->frame_ivs = borrow(encryption->ivs, encryption->frame_count * FILE_IV_SIZE);
    msg->n_frame_offsets = msg->n_frame_plain_sizes = encryption->frame_count;
    msg->n_extent_offsets = msg->n_extent_sizes = encryption->extent_count;
    if (encode_spans(&enc->arena, encryption->frames, encryption->frame_count, &msg->frame_offsets,
                     &msg->frame_plain_sizes, err) < 0)
        return -1;
    return encode_spans(&enc->arena, encryption->extents, encryption->extent_count,
                        &msg->extent_offsets, &msg->extent_sizes, err);
}

static int encode_message(struct encoder *enc, const struct file_record *record, struct error *err)
{
    Record__FileRecord *msg = &enc->message;
    struct arena *arena = &enc->arena;

    msg->revision = RECORD_REVISION;
    msg->kind = record->kind;
    msg->bytes = record->bytes;
    msg->n_run_addresses = msg->n_run_sizes = record->span_count;
    msg->n_metadata = record->metadata_count;
    msg->n_warnings = record->warning_count;
    msg->has_pickle_offset = msg->has_pickle_size = record->pickle_size > 0;
    msg->pickle_offset = record->pickle_offset;
    msg->pickle_size = record->pickle_size;
    if (encode_blobs(enc, record, err) < 0 || encode_pieces(enc, record, err) < 0 ||
        encode_views(enc, record, err) < 0 ||
        encode_spans(arena, record->spans, record->span_count, &msg->run_addresses, &msg->run_sizes,
                     err) < 0 ||
        encode_pairs(arena, record->metadata, record->metadata_count, &msg->metadata, err) < 0 ||
        encode_pairs(arena, record->warnings, record->warning_count, &msg->warnings, err) < 0)
        return -1;
    return record->map.encryption ? encode_encryption(enc, record->map.encryption, err) : 0;
}

int file_record_encode(const struct file_record *record, struct buffer *out, struct error *err)
{
    struct encoder enc = {.message = RECORD__FILE_RECORD__INIT,
                          .encryption = RECORD__ENCRYPTION__INIT};
    int rc = encode_message(&enc, record, err);

    if (rc == 0)
        rc = buffer_reserve(out, record__file_record__get_packed_size(&enc.message), err);
    if (rc == 0) {
        uint8_t *start = out->data + out->size;
        size_t summed = record__file_record__pack(&enc.message, start) - RECORD_CHECKSUM_SIZE;

        endian_store_u64le(start + summed, checksum_of(start, summed));
        out->size += summed + RECORD_CHECKSUM_SIZE;
        out->data[out->size] = '\0';
    }
    buffer_release(&enc.names);
    buffer_release(&enc.digests);
    buffer_release(&enc.values);
    arena_release(&enc.arena);
    return rc;
}
