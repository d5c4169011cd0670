/* Asking a layout of boxes. A tensor that it does not list is whole on every rank. */
#include <inttypes.h>

#include "layouts/box_layout.h"
#include "layouts/mesh.h"

static const struct box_layout_tensor *find_tensor(const struct layout *layout, const char *name)
{
    size_t index;

    return table_get_text(&layout->boxes->by_name, name, &index) ? &layout->boxes->tensors[index]
                                                                 : NULL;
}

static const struct box_layout_holder *find_holder(const struct box_layout_tensor *tensor,
                                                   uint32_t rank)
{
    size_t low = 0, high = tensor->holder_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (tensor->holders[middle].rank == rank)
            return &tensor->holders[middle];
        if (tensor->holders[middle].rank < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

static struct shape box_shape(const struct box_layout_holder *holder)
{
    return (struct shape){holder->ndim, holder->box + holder->ndim};
}

/* PyTorch writes a tensor that every rank has just once, from any of them. */
static bool is_everywhere(const struct layout *layout, const struct box_layout_tensor *tensor)
{
    return !tensor || (layout->kind == LAYOUT_DCP && tensor->slice_count == 1);
}

static int check_whole(const struct box_layout_tensor *tensor, struct shape whole,
                       struct error *err)
{
    struct shape recorded = {tensor->ndim, tensor->whole};
    char text[2][SHAPE_TEXT_SIZE];

    if (shape_equal(recorded, whole))
        return 0;
    return error_set(err, ERROR_IMPOSSIBLE, "its shape is %s, but the sharding metadata has %s",
                     shape_text(whole, text[0]), shape_text(recorded, text[1]));
}

int box_layout_share(const struct layout *layout, uint32_t rank,
                     const struct layout_subject *subject, struct arena *arena,
                     struct layout_share *out, struct error *err)
{
    const struct box_layout_tensor *tensor = find_tensor(layout, subject->name);
    const struct box_layout_holder *holder;

    if (is_everywhere(layout, tensor))
        return mesh_share(layout, rank, subject, arena, out, err);
    if (check_whole(tensor, subject->shape, err) < 0)
        return -1;
    holder = find_holder(tensor, rank);
    if (!holder && layout->kind == LAYOUT_DCP)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "rank %" PRIu32 " saved no slice of it, and PyTorch does not record which "
                         "copy that rank held; name a layout of rules, or use exclude=",
                         rank);
    out->held = holder != NULL;
    return holder ? selection_box(holder->box, box_shape(holder), arena, &out->selection, err) : 0;
}

int box_layout_groups(const struct layout *layout, const struct layout_subject *subject,
                      uint32_t ranks, uint32_t *groups, struct arena *arena, struct error *err)
{
    const struct box_layout_tensor *tensor = find_tensor(layout, subject->name);
    uint32_t *after_first; /* For each slice, its lowest holder plus one. */

    if (is_everywhere(layout, tensor))
        return mesh_groups(layout, subject, ranks, groups, arena, err);
    after_first = arena_alloc(arena, tensor->slice_count, sizeof *after_first, err);
    if (!after_first || check_whole(tensor, subject->shape, err) < 0)
        return -1;
    for (uint32_t rank = 0; rank < ranks; rank++)
        groups[rank] = LAYOUT_NOT_HELD;
    for (size_t i = 0; i < tensor->holder_count && tensor->holders[i].rank < ranks; i++) {
        const struct box_layout_holder *holder = &tensor->holders[i];

        if (after_first[holder->slice] == 0)
            after_first[holder->slice] = holder->rank + 1;
        groups[holder->rank] = after_first[holder->slice] - 1;
    }
    return 0;
}

static int check_piece(const struct box_layout_holder *holder, const struct layout_piece *piece,
                       struct error *err)
{
    char text[2][SHAPE_TEXT_SIZE];

    if (holder && shape_equal(box_shape(holder), piece->shape))
        return 0;
    return layout_mismatch(err,
                           "rank %" PRIu32
                           " saved it with shape %s, but the sharding metadata gives "
                           "that rank %s; check that the metadata and all files are one save's",
                           piece->rank, shape_text(piece->shape, text[0]),
                           holder ? shape_text(box_shape(holder), text[1]) : "none of it");
}

int box_layout_place(const struct layout *layout, const struct layout_pieces *in,
                     struct arena *arena, struct layout_placement *out, struct error *err)
{
    const struct box_layout_tensor *tensor = find_tensor(layout, in->name);

    if (!tensor)
        return mesh_place(layout, in, arena, out, err);

    struct selection *slices = arena_alloc(arena, tensor->slice_count, sizeof *slices, err);
    uint32_t *after_index = arena_alloc(arena, tensor->slice_count, sizeof *after_index, err);
    uint32_t *slice_of = arena_alloc(arena, in->count, sizeof *slice_of, err);
    uint32_t count = 0;

    if (!slices || !after_index || !slice_of ||
        shape_copy((struct shape){tensor->ndim, tensor->whole}, arena, &out->whole, err) < 0)
        return -1;
    for (size_t i = 0; i < in->count; i++) {
        const struct box_layout_holder *holder = find_holder(tensor, in->pieces[i].rank);

        if (check_piece(holder, &in->pieces[i], err) < 0)
            return -1;
        if (after_index[holder->slice] == 0) {
            if (selection_box(holder->box, box_shape(holder), arena, &slices[count], err) < 0)
                return -1;
            after_index[holder->slice] = ++count;
        }
        slice_of[i] = after_index[holder->slice] - 1;
    }
    out->slices = slices;
    out->slice_count = out->cover_count = count;
    out->slice_of = slice_of;
    out->split = tensor->slice_count > 1;
    return 0;
}
