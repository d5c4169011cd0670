#include "tests/unit/reshard/model.h"

#include "tests/unit/check.h"

enum { MOST_DIMS = 4, LONGEST = 9, MOST_RUNS = 3 };

void *model_alloc(struct model *model, size_t count, size_t item_size)
{
    struct error err;
    void *memory = arena_alloc(&model->arena, count, item_size, &err);

    if (!memory)
        check_fail("%s", err.message);
    return memory;
}

static uint64_t below(struct model *model, uint64_t bound)
{
    return check_random_below(&model->random, bound);
}

static struct selection with_axis(struct model *model, struct selection from, uint32_t dim,
                                  struct selection_axis axis)
{
    struct selection_axis *axes = model_alloc(model, from.ndim, sizeof *axes);

    memcpy(axes, from.axes, from.ndim * sizeof *axes);
    axes[dim] = axis;
    return (struct selection){from.ndim, axes};
}

/* Deals the indices of one dimension of a slice to that slice and a new one. */
static void split_slice(struct model *model)
{
    size_t index = below(model, model->slice_count), counts[2] = {0, 0};
    struct selection old = model->slices[index];
    uint32_t dim = (uint32_t)below(model, old.ndim);
    struct selection_axis axis = old.axes[dim];
    struct interval *lists[2];
    uint64_t side = 0;

    for (size_t i = 0; i < 2; i++)
        lists[i] = model_alloc(model, selection_axis_length(axis) + 1, sizeof **lists);
    for (size_t i = 0; i < axis.count; i++) {
        for (uint64_t at = axis.intervals[i].start; at < axis.intervals[i].end; at++) {
            side ^= below(model, 3) == 0;
            counts[side] =
                selection_append(lists[side], counts[side], (struct interval){at, at + 1});
        }
    }
    if (counts[0] > 1 && below(model, 3) == 0) {
        struct interval first = lists[0][0];

        lists[0][0] = lists[0][1];
        lists[0][1] = first;
    }
    if (below(model, 4) == 0)
        lists[1][counts[1]++] =
            (struct interval){model->whole.dims[dim], model->whole.dims[dim] + 2};
    model->slices[index] = with_axis(model, old, dim, (struct selection_axis){counts[0], lists[0]});
    model->slices[model->slice_count++] =
        with_axis(model, old, dim, (struct selection_axis){counts[1], lists[1]});
}

void model_init(struct model *model, uint64_t seed)
{
    struct error err;
    uint64_t *dims;

    *model = (struct model){.random = seed, .slice_count = 1};
    model->whole.ndim = (uint32_t)below(model, MOST_DIMS + 1);
    model->whole.dims = dims = model_alloc(model, model->whole.ndim, sizeof *dims);
    for (uint32_t dim = 0; dim < model->whole.ndim; dim++)
        dims[dim] = below(model, 40) == 0 ? 0 : 1 + below(model, LONGEST);
    assert_ok(selection_whole(model->whole, &model->arena, &model->slices[0], &err));
    for (uint64_t left = below(model, 2) ? below(model, 3) : below(model, MODEL_MOST_SLICES - 1);
         left > 0 && model->whole.ndim > 0; left--)
        split_slice(model);
}

void model_release(struct model *model)
{
    arena_release(&model->arena);
}

struct selection model_any_selection(struct model *model)
{
    struct selection_axis *axes = model_alloc(model, model->whole.ndim, sizeof *axes);

    for (uint32_t dim = 0; dim < model->whole.ndim; dim++) {
        struct interval *list = model_alloc(model, MOST_RUNS, sizeof *list);
        uint64_t length = model->whole.dims[dim];

        list[0] = (struct interval){0, length};
        axes[dim] = (struct selection_axis){1, list};
        if (below(model, 2) == 0)
            continue;
        axes[dim].count = 1 + below(model, MOST_RUNS);
        for (size_t i = 0; i < axes[dim].count; i++) {
            list[i].start = below(model, length + 1);
            list[i].end = list[i].start + below(model, length - list[i].start + 3);
        }
    }
    return (struct selection){model->whole.ndim, axes};
}

uint64_t *model_positions(struct model *model, struct selection selection, size_t *count)
{
    uint64_t *positions = model_alloc(model, 1, sizeof *positions);

    *count = 1;
    for (uint32_t dim = 0; dim < selection.ndim; dim++) {
        struct selection_axis axis = selection.axes[dim];
        uint64_t length = model->whole.dims[dim];
        uint64_t *next = model_alloc(model, *count * selection_axis_length(axis), sizeof *next);
        size_t used = 0;

        for (size_t outer = 0; outer < *count; outer++)
            for (size_t i = 0; i < axis.count; i++)
                for (uint64_t at = axis.intervals[i].start; at < axis.intervals[i].end; at++)
                    next[used++] = positions[outer] == MODEL_PADDING || at >= length
                                       ? MODEL_PADDING
                                       : positions[outer] * length + at;
        positions = next;
        *count = used;
    }
    return positions;
}
