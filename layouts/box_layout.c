/* Building, storing and restoring a layout of boxes. */
#include "layouts/box_layout.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "layouts/mesh.h"
#include "layouts/message.h"

int box_layout_tensor(struct layout *layout, const char *name, struct shape least,
                      struct box_layout_tensor **out, struct error *err)
{
    struct box_layout *boxes = layout->boxes;
    size_t index = boxes->tensor_count;
    struct box_layout_tensor *tensor;

    if (!table_get_text(&boxes->by_name, name, &index)) {
        struct box_layout_tensor fresh = {.name = arena_strdup(&layout->arena, name, err),
                                          .ndim = least.ndim};

        fresh.whole = arena_alloc(&layout->arena, least.ndim, sizeof *fresh.whole, err);
        if (!fresh.name || !fresh.whole || layout_check_name(name, err) < 0 ||
            arena_reserve(&layout->arena, &boxes->tensors, &boxes->tensor_capacity, index + 1,
                          sizeof fresh, err) < 0 ||
            table_put_text(&boxes->by_name, fresh.name, index, err) < 0)
            return -1;
        boxes->tensors[boxes->tensor_count++] = fresh;
    }
    tensor = &boxes->tensors[index];
    if (tensor->ndim != least.ndim)
        return layout_mismatch(err,
                               "it has %" PRIu32 " dimensions here and %" PRIu32
                               " in another file; check that all files are one save's",
                               least.ndim, tensor->ndim);
    for (uint32_t dim = 0; dim < least.ndim; dim++)
        tensor->whole[dim] = max_u64(tensor->whole[dim], least.dims[dim]);
    *out = tensor;
    return 0;
}

const uint64_t *box_layout_box(struct layout *layout, struct box_layout_tensor *tensor,
                               const uint64_t *offsets, const uint64_t *lengths, struct error *err)
{
    uint64_t *box = arena_alloc(&layout->arena, 2 * tensor->ndim, sizeof *box, err), end = 0;
    bool fits = true;

    for (uint32_t dim = 0; box && dim < tensor->ndim; dim++) {
        box[dim] = offsets[dim];
        box[tensor->ndim + dim] = lengths[dim];
        fits = fits && checked_add(offsets[dim], lengths[dim], &end) && end <= INT64_MAX;
        tensor->whole[dim] = max_u64(tensor->whole[dim], end);
    }
    if (box && (!fits || !shape_elements((struct shape){tensor->ndim, tensor->whole}, &end))) {
        (void)error_set(err, ERROR_BAD_FORMAT, "its offsets make it larger than any tensor");
        return NULL;
    }
    return box;
}

int box_layout_hold(struct layout *layout, struct box_layout_tensor *tensor, uint64_t rank,
                    const uint64_t *box, struct error *err)
{
    if (rank >= LIMIT_RANKS)
        return error_set(err, ERROR_TOO_LARGE, "a job has at most %d ranks", LIMIT_RANKS);
    if (arena_reserve(&layout->arena, &tensor->holders, &tensor->holder_capacity,
                      tensor->holder_count + 1, sizeof *tensor->holders, err) < 0)
        return -1;
    tensor->holders[tensor->holder_count++] =
        (struct box_layout_holder){.rank = (uint32_t)rank, .ndim = tensor->ndim, .box = box};
    layout->stage_size = (uint32_t)max_u64(layout->stage_size, rank + 1);
    return 0;
}

int box_layout_add_file(struct layout *layout, const char *name, uint32_t rank, struct error *err)
{
    struct box_layout *boxes = layout->boxes;
    size_t index = boxes->file_count;
    char *kept;

    if (table_get_text(&boxes->by_file, name, &index)) {
        if (boxes->files[index].rank == rank)
            return 0;
        return error_set(err, ERROR_BAD_FORMAT, "two ranks are said to have written '%.300s'",
                         name);
    }
    kept = arena_strdup(&layout->arena, name, err);
    if (!kept ||
        arena_reserve(&layout->arena, &boxes->files, &boxes->file_capacity, index + 1,
                      sizeof *boxes->files, err) < 0 ||
        table_put_text(&boxes->by_file, kept, index, err) < 0)
        return -1;
    boxes->files[boxes->file_count++] = (struct box_layout_file){kept, rank};
    return 0;
}

static int compare_boxes(const void *left, const void *right)
{
    const struct box_layout_holder *a = left, *b = right;

    for (uint32_t i = 0; i < 2 * a->ndim; i++)
        if (a->box[i] != b->box[i])
            return a->box[i] < b->box[i] ? -1 : 1;
    return 0;
}

static int compare_ranks(const void *left, const void *right)
{
    const struct box_layout_holder *a = left, *b = right;

    return (a->rank > b->rank) - (a->rank < b->rank);
}

static int compare_tensors(const void *left, const void *right)
{
    const struct box_layout_tensor *a = left, *b = right;

    return strcmp(a->name, b->name);
}

/* Numbers the distinct boxes and leaves one holder for each rank. */
static int finish_tensor(struct box_layout_tensor *tensor, struct error *err)
{
    struct box_layout_holder *holders = tensor->holders;
    size_t kept = 0;

    if (tensor->holder_count == 0)
        return 0;
    qsort(holders, tensor->holder_count, sizeof *holders, compare_boxes);
    tensor->slice_count = 0;
    for (size_t i = 0; i < tensor->holder_count; i++) {
        tensor->slice_count += i == 0 || compare_boxes(&holders[i - 1], &holders[i]) != 0;
        holders[i].slice = tensor->slice_count - 1;
    }
    qsort(holders, tensor->holder_count, sizeof *holders, compare_ranks);
    for (size_t i = 0; i < tensor->holder_count; i++) {
        if (kept == 0 || holders[kept - 1].rank != holders[i].rank)
            holders[kept++] = holders[i];
        else if (holders[kept - 1].slice != holders[i].slice)
            return layout_mismatch(err,
                                   "tensor '%.300s': rank %" PRIu32
                                   " has two different slices of it; pick one save with files=",
                                   tensor->name, holders[i].rank);
    }
    tensor->holder_count = kept;
    return 0;
}

int box_layout_finish(struct layout *layout, struct error *err)
{
    struct box_layout *boxes = layout->boxes;

    layout->names = arena_alloc(&layout->arena, boxes->tensor_count, sizeof *layout->names, err);
    if (!layout->names)
        return -1;
    if (boxes->tensor_count > 0)
        qsort(boxes->tensors, boxes->tensor_count, sizeof *boxes->tensors, compare_tensors);
    for (size_t i = 0; i < boxes->tensor_count; i++) {
        layout->names[i] = boxes->tensors[i].name;
        if (finish_tensor(&boxes->tensors[i], err) < 0 ||
            table_put_text(&boxes->by_name, layout->names[i], i, err) < 0)
            return -1;
    }
    layout->name_count = boxes->tensor_count;
    layout->stage_size = (uint32_t)max_u64(layout->stage_size, 1);
    return 0;
}

/* PyTorch records no job size, and its last ranks may have had nothing to write. */
static int fit_dcp(struct layout *layout, const struct layout_job *job, struct error *err)
{
    layout->stage_size = (uint32_t)max_u64(layout->stage_size, job->ranks);
    return box_layout_finish(layout, err);
}

static int store_tensor(const struct box_layout_tensor *tensor, struct arena *arena,
                        StoredLayout__Tensor *out, struct error *err)
{
    const size_t box_size = 2 * (size_t)tensor->ndim;

    out->name = (char *)tensor->name;
    out->n_whole = tensor->ndim;
    out->whole = tensor->whole;
    out->n_ranks = tensor->holder_count;
    out->ranks = arena_alloc(arena, out->n_ranks, sizeof *out->ranks, err);
    out->n_boxes = tensor->holder_count * box_size;
    out->boxes = arena_alloc(arena, out->n_boxes, sizeof *out->boxes, err);
    if (!out->ranks || !out->boxes)
        return -1;
    for (size_t i = 0; i < tensor->holder_count; i++) {
        out->ranks[i] = tensor->holders[i].rank;
        memcpy(out->boxes + i * box_size, tensor->holders[i].box, box_size * sizeof *out->boxes);
    }
    return 0;
}

static int store(const struct layout *layout, struct arena *arena, StoredLayout__Layout *out,
                 struct error *err)
{
    const struct box_layout *boxes = layout->boxes;

    out->n_tensors = boxes->tensor_count;
    out->tensors = message_array(&stored_layout__tensor__descriptor, out->n_tensors, arena, err);
    out->n_files = boxes->file_count;
    out->files = message_array(&stored_layout__file__descriptor, out->n_files, arena, err);
    if (!out->tensors || !out->files)
        return -1;
    for (size_t i = 0; i < out->n_tensors; i++)
        if (store_tensor(&boxes->tensors[i], arena, out->tensors[i], err) < 0)
            return -1;
    for (size_t i = 0; i < out->n_files; i++) {
        out->files[i]->name = (char *)boxes->files[i].name;
        out->files[i]->rank = boxes->files[i].rank;
    }
    return 0;
}

static int restore_tensor(struct layout *layout, const StoredLayout__Tensor *stored,
                          struct error *err)
{
    static const uint64_t no_box[1];
    const size_t ndim = stored->n_whole;
    struct box_layout_tensor *tensor;

    if (ndim > LIMIT_DIMS || stored->n_boxes != stored->n_ranks * 2 * ndim)
        return layout_undecodable(err);
    if (box_layout_tensor(layout, stored->name, (struct shape){(uint32_t)ndim, stored->whole},
                          &tensor, err) < 0)
        return -1;
    for (size_t i = 0; i < stored->n_ranks; i++) {
        const uint64_t *numbers = ndim > 0 ? stored->boxes + i * 2 * ndim : no_box;
        const uint64_t *box = box_layout_box(layout, tensor, numbers, numbers + ndim, err);

        if (!box || box_layout_hold(layout, tensor, stored->ranks[i], box, err) < 0)
            return -1;
    }
    return 0;
}

int box_layout_restore(const StoredLayout__Layout *stored, struct layout **out, struct error *err)
{
    struct layout *layout = NULL;
    int rc = 0;

    if (box_layout_new((enum layout_kind)stored->kind, &layout, err) < 0)
        return -1;
    layout->stage_size = stored->stage_size;
    for (size_t i = 0; rc == 0 && i < stored->n_tensors; i++)
        rc = restore_tensor(layout, stored->tensors[i], err);
    for (size_t i = 0; rc == 0 && i < stored->n_files; i++)
        rc = box_layout_add_file(layout, stored->files[i]->name, stored->files[i]->rank, err);
    return layout_finish(layout, rc == 0 ? box_layout_finish(layout, err) : rc, out);
}

static void release(struct layout *layout)
{
    table_release(&layout->boxes->by_name);
    table_release(&layout->boxes->by_file);
}

int box_layout_new(enum layout_kind kind, struct layout **out, struct error *err)
{
    static const struct layout_ops dcp = {
        .name = "pytorch",
        .share = box_layout_share,
        .groups = box_layout_groups,
        .place = box_layout_place,
        .resolve = mesh_resolve_whole,
        .fit = fit_dcp,
        .store = store,
        .release = release,
    };
    static const struct layout_ops mindformers = {
        .name = "mindformers",
        .share = box_layout_share,
        .groups = box_layout_groups,
        .place = box_layout_place,
        .resolve = mesh_resolve_whole,
        .store = store,
        .release = release,
    };
    const struct layout_ops *ops = kind == LAYOUT_DCP ? &dcp : &mindformers;
    void *boxes;

    if (layout_new(kind, ops, sizeof(struct box_layout), &boxes, out, err) < 0)
        return -1;
    (*out)->boxes = boxes;
    return 0;
}
