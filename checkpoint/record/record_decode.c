/* Reads a stored file record, and checks everything that its readers will rely on. */
#include <string.h>

#include "base/checked.h"
#include "base/endian.h"
#include "base/limits.h"
#include "base/mem.h"
#include "checkpoint/record/record_rules.h"
#include "formats/mindspore/cipher.h"
#include "layouts/message.h"
#include "proto/file_record.pb-c.h"

/* The message is unpacked into the record's arena, so the record may point into it. */
struct decoder {
    struct file_record *record;
    const Record__FileRecord *msg;
    struct error *err;
};

#define damaged(dec, part)                                                                         \
    error_set((dec)->err, ERROR_DAMAGED,                                                           \
              "the index holds a damaged file record (%s); upload the file again or restore the "  \
              "index from a backup",                                                               \
              part)

static void *decoder_array(struct decoder *dec, size_t count, size_t item_size)
{
    return arena_alloc(&dec->record->arena, count, item_size, dec->err);
}

/* Whether the blobs hold every byte of the range. */
static bool addresses_exist(const struct file_map *map, uint64_t address, uint64_t size)
{
    while (size > 0) {
        uint64_t blob = address / FILE_BLOB_SIZE, offset = address % FILE_BLOB_SIZE;
        uint64_t step = min_u64(size, FILE_BLOB_SIZE - offset);

        if (blob >= map->blob_count || offset + step > map->blobs[blob].size)
            return false;
        address += step;
        size -= step;
    }
    return true;
}

static bool range_within(uint64_t start, uint64_t size, uint64_t limit)
{
    return start <= limit && size <= limit - start;
}

static uint64_t spans_size(const struct file_span *spans, size_t count)
{
    return count ? spans[count - 1].start + spans[count - 1].size : 0;
}

static int decode_blobs(struct decoder *dec)
{
    const Record__FileRecord *msg = dec->msg;
    size_t count = msg->n_blob_sizes;
    struct file_blob *blobs;

    dec->record->has_head_crcs = msg->n_blob_head_crcs > 0;
    if (msg->blob_digests.len != count * DIGEST_SIZE || msg->n_held_blobs != msg->n_held_bytes ||
        (dec->record->has_head_crcs && msg->n_blob_head_crcs != count))
        return damaged(dec, "blob list");
    if (!(blobs = decoder_array(dec, count, sizeof *blobs)))
        return -1;
    for (size_t i = 0; i < count; i++) {
        memcpy(&blobs[i].digest, msg->blob_digests.data + i * DIGEST_SIZE, DIGEST_SIZE);
        blobs[i].size = msg->blob_sizes[i];
        blobs[i].head_crc = dec->record->has_head_crcs ? msg->blob_head_crcs[i] : 0;
        if (blobs[i].size == 0 || blobs[i].size > FILE_BLOB_SIZE)
            return damaged(dec, "blob size");
    }
    for (size_t i = 0; i < msg->n_held_blobs; i++) {
        size_t place = msg->held_blobs[i];
        const ProtobufCBinaryData *held = &msg->held_bytes[i];
        struct digest actual = digest_of(held->data, held->len);

        if (place >= count || held->len != blobs[place].size ||
            !digest_equal(&actual, &blobs[place].digest))
            return damaged(dec, "unfinished blob");
        blobs[place].held = held->data;
    }
    dec->record->map.blobs = blobs;
    dec->record->map.blob_count = count;
    return 0;
}

static int decode_spans(struct decoder *dec, const uint64_t *targets, size_t target_count,
                        const uint64_t *sizes, size_t count, const struct file_span **out)
{
    struct file_span *spans;
    uint64_t start = 0;

    if (target_count != count)
        return damaged(dec, "span columns");
    if (!(spans = decoder_array(dec, count, sizeof *spans)))
        return -1;
    for (size_t i = 0; i < count; i++) {
        spans[i] = (struct file_span){.start = start, .size = sizes[i], .target = targets[i]};
        if (sizes[i] == 0 || !checked_add(start, sizes[i], &start))
            return damaged(dec, "span size");
    }
    *out = spans;
    return 0;
}

static int decode_file_spans(struct decoder *dec)
{
    const Record__FileRecord *msg = dec->msg;
    struct file_record *record = dec->record;

    if (decode_spans(dec, msg->run_addresses, msg->n_run_addresses, msg->run_sizes,
                     msg->n_run_sizes, &record->spans) < 0)
        return -1;
    record->span_count = msg->n_run_sizes;
    for (size_t i = 0; i < record->span_count; i++) {
        if (!addresses_exist(&record->map, record->spans[i].target, record->spans[i].size))
            return damaged(dec, "span");
    }
    if (spans_size(record->spans, record->span_count) != record->bytes)
        return damaged(dec, "length");
    return 0;
}

static int decode_encryption(struct decoder *dec, const Record__Encryption *msg)
{
    struct file_record *record = dec->record;
    struct file_encryption *encryption = decoder_array(dec, 1, sizeof *encryption);

    if (!encryption ||
        decode_spans(dec, msg->frame_offsets, msg->n_frame_offsets, msg->frame_plain_sizes,
                     msg->n_frame_plain_sizes, &encryption->frames) < 0 ||
        decode_spans(dec, msg->extent_offsets, msg->n_extent_offsets, msg->extent_sizes,
                     msg->n_extent_sizes, &encryption->extents) < 0)
        return -1;
    encryption->cipher = msg->cipher;
    encryption->frame_count = msg->n_frame_offsets;
    encryption->extent_count = msg->n_extent_offsets;
    encryption->ivs = msg->frame_ivs.data;
    /* An encrypted file must be one span from address 0, since readers use its offsets as
     * addresses. */
    if (msg->cipher == CIPHER_NONE || msg->cipher >= CIPHER_COUNT ||
        msg->key_check.len != DIGEST_SIZE ||
        msg->frame_ivs.len != encryption->frame_count * FILE_IV_SIZE || record->span_count != 1 ||
        record->spans[0].target != 0 || dec->msg->n_value_pieces != 0)
        return damaged(dec, "encryption");
    memcpy(&encryption->key_check, msg->key_check.data, DIGEST_SIZE);
    for (size_t i = 0; i < encryption->frame_count; i++) {
        if (!range_within(encryption->frames[i].target, encryption->frames[i].size, record->bytes))
            return damaged(dec, "frame");
    }
    for (size_t i = 0; i < encryption->extent_count; i++) {
        if (!range_within(encryption->extents[i].target, encryption->extents[i].size,
                          spans_size(encryption->frames, encryption->frame_count)))
            return damaged(dec, "extent");
    }
    record->map.encryption = encryption;
    return 0;
}

static bool size_fits_shape(const struct tensor *tensor)
{
    uint64_t bytes;

    if (tensor->dtype == DTYPE_STR || tensor_is_opaque(tensor))
        return true;
    if (tensor->flags & TENSOR_WIDE_BF16)
        return shape_bytes(tensor->shape, DTYPE_F32, &bytes) && bytes == tensor->bytes;
    return shape_bytes(tensor->shape, tensor->dtype, &bytes) && bytes == tensor->bytes;
}

static bool piece_is_stored(const struct file_map *map, const struct piece *piece)
{
    if (map->encryption)
        return range_within(piece->location, piece->tensor.bytes,
                            spans_size(map->encryption->extents, map->encryption->extent_count));
    if (record_piece_owns_blobs(map, piece) && piece->location % FILE_BLOB_SIZE != 0)
        return false;
    return addresses_exist(map, piece->location, piece_reach(piece));
}

/* How much of each column of variable width the pieces before this one took. */
struct piece_cursor {
    size_t names, dims, digests, views, strides;
};

/* False if the columns of views do not fit the piece. */
static bool decode_view(const Record__FileRecord *msg, size_t i, struct piece_cursor *at,
                        struct piece *piece)
{
    uint32_t ndim = piece->tensor.shape.ndim;

    piece->is_view = at->views < msg->n_view_pieces && msg->view_pieces[at->views] == i;
    if (!piece->is_view || !msg->view_is_strided[at->views++])
        return true;
    if (msg->encryption || ndim == 0 || piece->tensor.bytes == 0 || piece->tensor.flags != 0 ||
        piece->tensor.dtype == DTYPE_STR || ndim > msg->n_strides - at->strides)
        return false;
    piece->strides = msg->strides + at->strides;
    at->strides += ndim;
    return true;
}

static int decode_piece(struct decoder *dec, size_t i, struct piece_cursor *at, struct piece *piece)
{
    const Record__FileRecord *msg = dec->msg;
    const struct file_map *map = &dec->record->map;
    uint32_t ndim = msg->piece_ndims[i];

    if (at->names == msg->piece_names.len || ndim > LIMIT_DIMS || ndim > msg->n_dims - at->dims ||
        msg->piece_dtypes[i] == DTYPE_NONE || msg->piece_dtypes[i] >= DTYPE_COUNT)
        return damaged(dec, "tensor");
    piece->tensor = (struct tensor){
        .name = (const char *)msg->piece_names.data + at->names,
        .shape = {ndim, ndim ? msg->dims + at->dims : NULL},
        .bytes = msg->piece_sizes[i],
        .dtype = msg->piece_dtypes[i],
        .flags = msg->piece_flags[i],
    };
    piece->location = msg->piece_locations[i];
    at->names += strlen(piece->tensor.name) + 1;
    at->dims += ndim;
    if (!size_fits_shape(&piece->tensor) || !decode_view(msg, i, at, piece) ||
        !piece_is_stored(map, piece))
        return damaged(dec, "piece");
    if (record_piece_owns_blobs(map, piece)) {
        piece->digest = record_piece_digest(map, piece);
        return 0;
    }
    if (msg->digests.len - at->digests < DIGEST_SIZE)
        return damaged(dec, "digests");
    memcpy(&piece->digest, msg->digests.data + at->digests, DIGEST_SIZE);
    at->digests += DIGEST_SIZE;
    return 0;
}

static int decode_values(struct decoder *dec, struct piece *pieces, size_t count)
{
    const Record__FileRecord *msg = dec->msg;
    size_t used = 0;

    if (msg->n_value_pieces != msg->n_value_sizes)
        return damaged(dec, "value columns");
    for (size_t i = 0; i < msg->n_value_pieces; i++) {
        size_t place = msg->value_pieces[i], size = msg->value_sizes[i];

        if (place >= count || size != pieces[place].tensor.bytes || size > msg->values.len - used)
            return damaged(dec, "value");
        pieces[place].value = size ? msg->values.data + used : (const uint8_t *)"";
        used += size;
    }
    return 0;
}

static int decode_pieces(struct decoder *dec)
{
    const Record__FileRecord *msg = dec->msg;
    const ProtobufCBinaryData *names = &msg->piece_names;
    size_t count = msg->n_piece_sizes;
    struct piece_cursor at = {0};
    struct piece *pieces;

    if (msg->n_piece_dtypes != count || msg->n_piece_flags != count ||
        msg->n_piece_ndims != count || msg->n_piece_locations != count ||
        msg->n_view_is_strided != msg->n_view_pieces ||
        (names->len > 0 && names->data[names->len - 1] != '\0'))
        return damaged(dec, "piece columns");
    if (!(pieces = decoder_array(dec, count, sizeof *pieces)))
        return -1;
    for (size_t i = 0; i < count; i++) {
        if (decode_piece(dec, i, &at, &pieces[i]) < 0)
            return -1;
    }
    if (at.names != names->len || at.dims != msg->n_dims || at.digests != msg->digests.len ||
        at.views != msg->n_view_pieces || at.strides != msg->n_strides)
        return damaged(dec, "piece columns");
    dec->record->pieces = pieces;
    dec->record->piece_count = count;
    return decode_values(dec, pieces, count);
}

static const char *decode_text(struct decoder *dec, ProtobufCBinaryData text)
{
    return text.len ? arena_copy(&dec->record->arena, text.data, text.len, dec->err) : "";
}

static int decode_pairs(struct decoder *dec, Record__Pair *const *items, size_t count,
                        const struct file_pair **out)
{
    struct file_pair *pairs = decoder_array(dec, count, sizeof *pairs);

    if (!pairs)
        return -1;
    for (size_t i = 0; i < count; i++) {
        pairs[i].key_size = items[i]->key.len;
        pairs[i].value_size = items[i]->value.len;
        if (!(pairs[i].key = decode_text(dec, items[i]->key)) ||
            !(pairs[i].value = decode_text(dec, items[i]->value)))
            return -1;
    }
    *out = pairs;
    return 0;
}

static bool checksum_holds(struct bytes encoded)
{
    size_t summed = encoded.size - RECORD_CHECKSUM_SIZE;

    return encoded.size >= RECORD_CHECKSUM_SIZE &&
           checksum_of(encoded.data, summed) == endian_load_u64le(encoded.data + summed);
}

static int decode_record(struct decoder *dec, struct bytes encoded)
{
    const Record__FileRecord *msg;
    struct file_record *record = dec->record;

    if (!checksum_holds(encoded))
        return damaged(dec, "checksum");
    if (message_unpack(&record__file_record__descriptor, encoded, SIZE_MAX, &record->arena, &msg,
                       dec->err) < 0)
        return -1;
    if (!msg)
        return damaged(dec, "framing");
    dec->msg = msg;
    if (msg->revision != RECORD_REVISION || msg->kind >= FILE_KIND_COUNT)
        return error_set(dec->err, ERROR_DAMAGED,
                         "a file record has revision %u and kind %u, which this build does not "
                         "know; run the ckptd that wrote it, or a newer one",
                         msg->revision, msg->kind);
    record->kind = msg->kind;
    record->bytes = msg->bytes;
    record->pickle_offset = msg->pickle_offset;
    record->pickle_size = msg->pickle_size;
    if (!range_within(record->pickle_offset, record->pickle_size, record->bytes))
        return damaged(dec, "pickle");
    record->metadata_count = msg->n_metadata;
    record->warning_count = msg->n_warnings;
    if (decode_blobs(dec) < 0 || decode_file_spans(dec) < 0 ||
        (msg->encryption && decode_encryption(dec, msg->encryption) < 0) ||
        decode_pieces(dec) < 0 ||
        decode_pairs(dec, msg->metadata, msg->n_metadata, &record->metadata) < 0)
        return -1;
    return decode_pairs(dec, msg->warnings, msg->n_warnings, &record->warnings);
}

int file_record_decode(struct bytes encoded, struct file_record **out, struct error *err)
{
    struct decoder dec = {.record = mem_alloc(1, sizeof *dec.record, err), .err = err};

    if (!dec.record || decode_record(&dec, encoded) < 0) {
        file_record_free(dec.record);
        return -1;
    }
    *out = dec.record;
    return 0;
}
