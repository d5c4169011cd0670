#include "checkpoint/record/storage_views.h"

#include <string.h>

#include "base/checked.h"
#include "checkpoint/record/record_rules.h"

struct storage_view {
    struct piece piece;
    uint64_t offset;
    uint8_t *value; /* The piece's, while it is being copied. */
    /* Of its storage. The digest is known only if the storage is small. */
    uint64_t mark, size;
    struct digest digest;
};

static int copy_view(const struct parser_view *from, uint64_t size, struct arena *arena,
                     struct storage_view *view, struct error *err)
{
    const struct tensor *tensor = &from->tensor;
    struct piece *piece = &view->piece;

    *view = (struct storage_view){.piece.tensor = *tensor, .offset = from->offset};
    if (!(piece->tensor.name = arena_strdup(arena, tensor->name, err)) ||
        shape_copy(tensor->shape, arena, &piece->tensor.shape, err) < 0)
        return -1;
    if (tensor_is_value(tensor)) {
        if (!(piece->value = view->value = arena_alloc(arena, tensor->bytes, 1, err)))
            return -1;
    } else if (from->strides &&
               !(piece->strides = arena_copy(arena, from->strides,
                                             tensor->shape.ndim * sizeof *from->strides, err))) {
        return -1;
    }
    piece->is_view = tensor->bytes > 0 && (piece->strides || tensor->bytes != size);
    return 0;
}

int storage_views_begin(struct storage_views *views, struct chunker *chunker, struct arena *arena,
                        uint64_t size, const struct parser_view *tensors, size_t count,
                        struct error *err)
{
    views->first = views->unfinished = views->count;
    views->position = 0;
    if (arena_reserve(arena, &views->items, &views->capacity, views->count + count,
                      sizeof *views->items, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        if (copy_view(&tensors[i], size, arena, &views->items[views->count++], err) < 0)
            return -1;
    }
    return chunker_begin_piece(chunker, size >= FILE_SMALL_BELOW, err);
}

int storage_views_add(struct storage_views *views, struct chunker *chunker, struct bytes bytes,
                      struct error *err)
{
    uint64_t start = views->position, end = start + bytes.size;

    for (size_t i = views->unfinished; i < views->count && views->items[i].offset < end; i++) {
        const struct storage_view *view = &views->items[i];
        uint64_t stop = view->offset + (view->value ? view->piece.tensor.bytes : 0);
        uint64_t from = max_u64(view->offset, start), to = min_u64(stop, end);

        if (view->value && from < to)
            memcpy(view->value + (from - view->offset), bytes.data + (from - start), to - from);
        if (i == views->unfinished && stop <= end)
            views->unfinished++;
    }
    views->position = end;
    return chunker_add_piece(chunker, bytes, err);
}

int storage_views_end(struct storage_views *views, struct chunker *chunker, struct error *err)
{
    struct digest digest;
    struct bytes small;
    uint64_t mark;

    if (chunker_end_piece(chunker, &mark, &small, err) < 0)
        return -1;
    digest = digest_of(small.data, small.size);
    for (size_t i = views->first; i < views->count; i++) {
        views->items[i].mark = mark;
        views->items[i].size = views->position;
        views->items[i].digest = digest;
    }
    return 0;
}

void storage_views_settle(struct storage_views *views, enum file_kind kind,
                          const struct torch_summary *summary)
{
    if (kind == FILE_KIND_OTHER) {
        views->count = 0;
    } else if (kind == FILE_KIND_DISTCP && summary->first_is_bare) {
        views->items->piece.tensor.name = "0";
    } else if (kind == FILE_KIND_DISTCP && summary->first_tensor_count > 0) {
        views->items += summary->first_tensor_count;
        views->count -= summary->first_tensor_count;
    }
}

static struct digest view_digest(const struct storage_view *view, const struct digest *storage)
{
    const struct piece *piece = &view->piece;
    const struct tensor *tensor = &piece->tensor;
    struct hasher hasher;

    if (piece->value || tensor->bytes == 0)
        return digest_of(piece->value ? piece->value : (const uint8_t *)"", tensor->bytes);
    if (!piece->is_view)
        return *storage;
    hasher_init(&hasher);
    hasher_add_text(&hasher, "view");
    hasher_add(&hasher, storage, DIGEST_SIZE);
    hasher_add_u64(&hasher, view->offset);
    hasher_add_u64(&hasher, tensor->bytes);
    for (uint32_t dim = 0; piece->strides && dim < tensor->shape.ndim; dim++) {
        hasher_add_u64(&hasher, tensor->shape.dims[dim]);
        hasher_add_u64(&hasher, piece->strides[dim]);
    }
    return hasher_finish(&hasher);
}

int storage_views_describe(const struct storage_views *views, const struct chunker *chunker,
                           struct file_record *record, struct error *err)
{
    struct piece *pieces = arena_alloc(&record->arena, views->count, sizeof *pieces, err);
    struct piece storage = {0};

    if (!pieces)
        return -1;
    for (size_t i = 0; i < views->count; i++) {
        const struct storage_view *view = &views->items[i];
        uint64_t location = chunker_address(chunker, view->mark);

        if (storage.location != location || storage.tensor.bytes != view->size) {
            storage = (struct piece){.tensor.bytes = view->size, .location = location};
            storage.digest = record_piece_owns_blobs(&record->map, &storage)
                                 ? record_piece_digest(&record->map, &storage)
                                 : view->digest;
        }
        pieces[i] = view->piece;
        pieces[i].location = view->piece.tensor.bytes ? location + view->offset : 0;
        pieces[i].digest = view_digest(view, &storage.digest);
    }
    record->pieces = pieces;
    record->piece_count = views->count;
    return 0;
}
