#include "checkpoint/record/record_builder.h"

#include <assert.h>
#include <string.h>

#include "base/mem.h"
#include "checkpoint/record/chunker.h"
#include "checkpoint/record/record_rules.h"
#include "checkpoint/record/storage_views.h"

struct span_list {
    struct file_span *items;
    size_t count, capacity;
};

struct pair_list {
    struct file_pair *items;
    size_t count, capacity;
};

struct record_builder {
    struct file_record *record; /* Its arena holds every list below but `pieces`. */
    struct chunker chunker;
    const char *path;
    struct pair_list metadata, warnings;
    struct piece *pieces; /* One that a later tensor replaced has no name. */
    size_t piece_count, piece_capacity;
    bool keeps_value;
    struct buffer value;
    /* For a PyTorch file. */
    bool has_storages;
    struct storage_views views;
    /* For an encrypted file. */
    struct bytes key;
    enum cipher_mode cipher;
    struct span_list extents, frames;
    struct buffer ivs;
    uint64_t plain_size;
    struct hasher plain_hasher;
};

int record_builder_new(struct blob_writer *writer, const char *path, struct bytes key,
                       struct record_builder **out, struct error *err)
{
    struct record_builder *builder = mem_alloc(1, sizeof *builder, err);

    if (!builder || !(builder->record = mem_alloc(1, sizeof *builder->record, err)) ||
        !(builder->path = arena_strdup(&builder->record->arena, path, err))) {
        record_builder_free(builder);
        return -1;
    }
    builder->chunker.writer = writer;
    builder->key = key;
    *out = builder;
    return 0;
}

void record_builder_free(struct record_builder *builder)
{
    if (!builder)
        return;
    file_record_free(builder->record);
    chunker_release(&builder->chunker);
    mem_free(builder->pieces);
    buffer_release(&builder->value);
    buffer_release(&builder->ivs);
    cipher_wipe(&builder->plain_hasher, sizeof builder->plain_hasher);
    mem_free(builder);
}

static bool is_encrypted(const struct record_builder *builder)
{
    return builder->key.size > 0;
}

static uint64_t spans_end(const struct span_list *list)
{
    return list->count ? list->items[list->count - 1].start + list->items[list->count - 1].size : 0;
}

static int add_span(struct record_builder *builder, struct span_list *list, uint64_t target,
                    uint64_t size, struct error *err)
{
    struct file_span span = {.start = spans_end(list), .size = size, .target = target};

    if (arena_reserve(&builder->record->arena, &list->items, &list->capacity, list->count + 1,
                      sizeof span, err) < 0)
        return -1;
    list->items[list->count++] = span;
    return 0;
}

static int add_pair(struct record_builder *builder, struct pair_list *list, struct file_pair pair,
                    struct error *err)
{
    if (!pair.key || !pair.value ||
        arena_reserve(&builder->record->arena, &list->items, &list->capacity, list->count + 1,
                      sizeof pair, err) < 0)
        return -1;
    list->items[list->count++] = pair;
    return 0;
}

static int on_skeleton(void *context, struct bytes bytes, struct error *err)
{
    struct record_builder *builder = context;

    if (!is_encrypted(builder))
        return chunker_add_skeleton(&builder->chunker, bytes, err);
    builder->plain_size += bytes.size;
    return 0;
}

static int on_begin(void *context, const struct tensor *tensor, size_t replaces, struct error *err)
{
    struct record_builder *builder = context;

    if (mem_reserve(&builder->pieces, &builder->piece_capacity, builder->piece_count + 1,
                    sizeof *builder->pieces, err) < 0)
        return -1;
    builder->pieces[builder->piece_count] = (struct piece){0};
    if (replaces != PARSER_NO_TENSOR) {
        assert(replaces < builder->piece_count);
        builder->pieces[replaces].tensor.name = NULL;
    }
    if (is_encrypted(builder)) {
        builder->pieces[builder->piece_count].location = spans_end(&builder->extents);
        hasher_init(&builder->plain_hasher);
        return 0;
    }
    builder->keeps_value = !tensor_is_opaque(tensor) && tensor_is_value(tensor);
    buffer_clear(&builder->value);
    return chunker_begin_piece(&builder->chunker, tensor->bytes >= FILE_SMALL_BELOW, err);
}

static int add_plaintext(struct record_builder *builder, struct bytes bytes, struct error *err)
{
    struct span_list *extents = &builder->extents;
    size_t last = extents->count - 1;

    if (extents->count > 0 &&
        extents->items[last].target + extents->items[last].size == builder->plain_size)
        extents->items[last].size += bytes.size;
    else if (add_span(builder, extents, builder->plain_size, bytes.size, err) < 0)
        return -1;
    builder->plain_size += bytes.size;
    hasher_add(&builder->plain_hasher, bytes.data, bytes.size);
    return 0;
}

static int on_data(void *context, struct bytes bytes, struct error *err)
{
    struct record_builder *builder = context;

    if (is_encrypted(builder))
        return add_plaintext(builder, bytes, err);
    if (builder->has_storages)
        return storage_views_add(&builder->views, &builder->chunker, bytes, err);
    builder->keeps_value &= builder->value.size + bytes.size <= PIECE_VALUE_MAX;
    if (builder->keeps_value && buffer_append(&builder->value, bytes.data, bytes.size, err) < 0)
        return -1;
    return chunker_add_piece(&builder->chunker, bytes, err);
}

static int end_plain_piece(struct record_builder *builder, struct piece *piece, struct error *err)
{
    struct bytes small;

    if (chunker_end_piece(&builder->chunker, &piece->location, &small, err) < 0)
        return -1;
    if (piece->tensor.bytes < FILE_SMALL_BELOW)
        piece->digest = digest_of(small.data, small.size);
    if (builder->keeps_value &&
        !(piece->value = arena_copy(&builder->record->arena, buffer_text(&builder->value),
                                    builder->value.size, err)))
        return -1;
    return 0;
}

static int on_end(void *context, const struct tensor *tensor, struct error *err)
{
    struct record_builder *builder = context;
    struct piece *piece = &builder->pieces[builder->piece_count++];
    struct arena *arena = &builder->record->arena;

    piece->tensor = *tensor;
    if (!(piece->tensor.name = arena_strdup(arena, tensor->name, err)) ||
        shape_copy(tensor->shape, arena, &piece->tensor.shape, err) < 0)
        return -1;
    if (!is_encrypted(builder))
        return end_plain_piece(builder, piece, err);
    piece->digest = hasher_finish(&builder->plain_hasher);
    return cipher_keyed_digest(builder->key, &piece->digest, &piece->digest, err);
}

static int on_storage(void *context, uint64_t size, const struct parser_view *views, size_t count,
                      struct error *err)
{
    struct record_builder *builder = context;

    builder->has_storages = true;
    return storage_views_begin(&builder->views, &builder->chunker, &builder->record->arena, size,
                               views, count, err);
}

static int on_storage_end(void *context, struct error *err)
{
    struct record_builder *builder = context;

    return storage_views_end(&builder->views, &builder->chunker, err);
}

static int on_metadata(void *context, struct bytes key, struct bytes value, struct error *err)
{
    struct record_builder *builder = context;
    struct arena *arena = &builder->record->arena;
    struct file_pair pair = {arena_copy(arena, key.data, key.size, err),
                             arena_copy(arena, value.data, value.size, err), key.size, value.size};

    return add_pair(builder, &builder->metadata, pair, err);
}

static int on_frame(void *context, const struct cipher_frame *frame, struct error *err)
{
    struct record_builder *builder = context;

    if (!is_encrypted(builder) || frame->plain_size == 0)
        return 0;
    assert(frame->plain_offset == spans_end(&builder->frames));
    if (buffer_append(&builder->ivs, frame->iv, FILE_IV_SIZE, err) < 0)
        return -1;
    return add_span(builder, &builder->frames, frame->offset, frame->plain_size, err);
}

static int on_warning(void *context, const char *code, const char *detail, struct error *err)
{
    return record_builder_warn(context, code, detail, err);
}

struct parser_sink record_builder_sink(struct record_builder *builder)
{
    return (struct parser_sink){
        .context = builder,
        .skeleton = on_skeleton,
        .begin = on_begin,
        .data = on_data,
        .end = on_end,
        .storage = on_storage,
        .storage_end = on_storage_end,
        .metadata = on_metadata,
        .frame = on_frame,
        .warning = on_warning,
    };
}

int record_builder_add_verbatim(struct record_builder *builder, struct bytes bytes,
                                struct error *err)
{
    if (builder->chunker.size == 0 && chunker_begin_piece(&builder->chunker, true, err) < 0)
        return -1;
    return chunker_add_piece(&builder->chunker, bytes, err);
}

int record_builder_warn(struct record_builder *builder, const char *code, const char *detail,
                        struct error *err)
{
    struct arena *arena = &builder->record->arena;
    char *text = arena_format(arena, err, "%s: %s", builder->path, detail);

    if (!text)
        return -1;
    return add_pair(
        builder, &builder->warnings,
        (struct file_pair){arena_strdup(arena, code, err), text, strlen(code), strlen(text)}, err);
}

int record_builder_snapshot(struct record_builder *builder, bool last, struct file_record **out,
                            struct error *err)
{
    struct file_record *record = mem_alloc(1, sizeof *record, err);

    if (!record || (last && chunker_break_off(&builder->chunker, err) < 0) ||
        blob_writer_flush(builder->chunker.writer, err) < 0 ||
        chunker_describe(&builder->chunker, record, err) < 0) {
        file_record_free(record);
        return -1;
    }
    *out = record;
    return 0;
}

int record_builder_end(struct record_builder *builder, enum file_kind kind,
                       const struct parser_summary *summary, struct error *err)
{
    builder->record->kind = kind;
    builder->cipher = summary->cipher;
    if (kind == FILE_KIND_TORCH) {
        builder->record->pickle_offset = summary->torch.pickle_offset;
        builder->record->pickle_size = summary->torch.pickle_size;
    }
    storage_views_settle(&builder->views, kind, &summary->torch);
    return chunker_end(&builder->chunker, err);
}

static int describe_encryption(struct record_builder *builder, struct error *err)
{
    struct arena *arena = &builder->record->arena;
    struct file_encryption *encryption = arena_alloc(arena, 1, sizeof *encryption, err);

    if (!encryption ||
        !(encryption->ivs = arena_copy(arena, buffer_text(&builder->ivs), builder->ivs.size, err)))
        return -1;
    encryption->cipher = builder->cipher;
    encryption->extents = builder->extents.items;
    encryption->extent_count = builder->extents.count;
    encryption->frames = builder->frames.items;
    encryption->frame_count = builder->frames.count;
    builder->record->map.encryption = encryption;
    return cipher_key_check(builder->key, &encryption->key_check, err);
}

int record_builder_take(struct record_builder *builder, struct file_record **out, struct error *err)
{
    struct file_record *record = builder->record;
    struct piece *pieces = arena_alloc(&record->arena, builder->piece_count, sizeof *pieces, err);

    if (!pieces || chunker_describe(&builder->chunker, record, err) < 0 ||
        (is_encrypted(builder) && describe_encryption(builder, err) < 0))
        return -1;
    assert(record->bytes == builder->chunker.size);
    for (size_t i = 0; i < builder->piece_count; i++) {
        struct piece piece = builder->pieces[i];

        if (!piece.tensor.name)
            continue;
        if (!is_encrypted(builder))
            piece.location = chunker_address(&builder->chunker, piece.location);
        if (record_piece_owns_blobs(&record->map, &piece))
            piece.digest = record_piece_digest(&record->map, &piece);
        pieces[record->piece_count++] = piece;
    }
    record->pieces = pieces;
    if (builder->has_storages &&
        storage_views_describe(&builder->views, &builder->chunker, record, err) < 0)
        return -1;
    record->metadata = builder->metadata.items;
    record->metadata_count = builder->metadata.count;
    record->warnings = builder->warnings.items;
    record->warning_count = builder->warnings.count;
    builder->record = NULL;
    *out = record;
    return 0;
}

size_t record_builder_weight(const struct record_builder *builder)
{
    return builder->record->arena.bytes +
           builder->chunker.span_capacity * sizeof(struct file_span) +
           builder->piece_capacity * sizeof *builder->pieces + builder->value.capacity;
}
