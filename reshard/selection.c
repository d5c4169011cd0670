#include "reshard/selection.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"

int selection_box(const uint64_t *offsets, struct shape shape, struct arena *arena,
                  struct selection *out, struct error *err)
{
    struct selection_axis *axes = arena_alloc(arena, shape.ndim, sizeof *axes, err);
    struct interval *intervals = arena_alloc(arena, shape.ndim, sizeof *intervals, err);

    if (!axes || !intervals)
        return -1;
    for (uint32_t dim = 0; dim < shape.ndim; dim++) {
        intervals[dim] = (struct interval){offsets[dim], offsets[dim] + shape.dims[dim]};
        axes[dim] = (struct selection_axis){shape.dims[dim] > 0, &intervals[dim]};
    }
    *out = (struct selection){shape.ndim, axes};
    return 0;
}

int selection_whole(struct shape whole, struct arena *arena, struct selection *out,
                    struct error *err)
{
    static const uint64_t origin[LIMIT_DIMS];

    assert(whole.ndim <= LIMIT_DIMS);
    return selection_box(origin, whole, arena, out, err);
}

size_t selection_append(struct interval *list, size_t count, struct interval next)
{
    if (next.start >= next.end)
        return count;
    if (count > 0 && list[count - 1].end == next.start) {
        list[count - 1].end = next.end;
        return count;
    }
    list[count] = next;
    return count + 1;
}

static int copy_axis(struct selection_axis from, struct arena *arena, struct selection_axis *out,
                     struct error *err)
{
    struct interval *list = arena_alloc(arena, from.count, sizeof *list, err);
    size_t count = 0;

    if (!list)
        return -1;
    for (size_t i = 0; i < from.count; i++)
        count = selection_append(list, count, from.intervals[i]);
    *out = (struct selection_axis){count, list};
    return 0;
}

static struct selection_axis *copy_axes(struct selection from, struct arena *arena,
                                        struct error *err)
{
    struct selection_axis *axes = arena_alloc(arena, from.ndim, sizeof *axes, err);

    for (uint32_t dim = 0; axes && dim < from.ndim; dim++)
        if (copy_axis(from.axes[dim], arena, &axes[dim], err) < 0)
            return NULL;
    return axes;
}

int selection_copy(struct selection from, struct arena *arena, struct selection *out,
                   struct error *err)
{
    const struct selection_axis *axes = copy_axes(from, arena, err);

    if (!axes)
        return -1;
    *out = (struct selection){from.ndim, axes};
    return 0;
}

/* Lists the composed intervals, or only counts enough room for them if `list` is NULL. */
static size_t compose_axis(struct selection_axis inner, uint64_t length,
                           struct selection_axis outer, struct interval *list)
{
    size_t count = 0;

    for (size_t i = 0; i < outer.count; i++) {
        struct interval run = outer.intervals[i];
        uint64_t position = 0; /* In the dense piece, of the inner interval in hand. */

        for (size_t j = 0; position < run.end; j++) {
            struct interval from = j < inner.count
                                       ? inner.intervals[j]
                                       : (struct interval){length, length + run.end - position};
            uint64_t end = position + from.end - from.start;
            struct interval met = {from.start + max_u64(run.start, position) - position,
                                   from.start + min_u64(run.end, end) - position};

            if (met.start < met.end)
                count = list ? selection_append(list, count, met) : count + 1;
            position = end;
        }
    }
    return count;
}

int selection_compose(struct selection inner, struct shape whole, struct selection outer,
                      struct arena *arena, struct selection *out, struct error *err)
{
    struct selection_axis *axes = arena_alloc(arena, whole.ndim, sizeof *axes, err);

    assert(inner.ndim == whole.ndim && outer.ndim == whole.ndim);
    if (!axes)
        return -1;
    for (uint32_t dim = 0; dim < whole.ndim; dim++) {
        size_t room = compose_axis(inner.axes[dim], whole.dims[dim], outer.axes[dim], NULL);
        struct interval *list = arena_alloc(arena, room, sizeof *list, err);

        if (!list)
            return -1;
        axes[dim].count = compose_axis(inner.axes[dim], whole.dims[dim], outer.axes[dim], list);
        axes[dim].intervals = list;
    }
    *out = (struct selection){whole.ndim, axes};
    return 0;
}

uint64_t selection_axis_length(struct selection_axis axis)
{
    uint64_t length = 0;

    for (size_t i = 0; i < axis.count; i++)
        length += axis.intervals[i].end - axis.intervals[i].start;
    return length;
}

int selection_shape(struct selection selection, struct arena *arena, struct shape *out,
                    struct error *err)
{
    uint64_t *dims = arena_alloc(arena, selection.ndim, sizeof *dims, err);

    if (!dims)
        return -1;
    for (uint32_t dim = 0; dim < selection.ndim; dim++)
        dims[dim] = selection_axis_length(selection.axes[dim]);
    *out = (struct shape){selection.ndim, dims};
    return 0;
}

/* Takes the next interval of the normal form; an empty one means that the axis has ended. */
static struct interval take_run(struct selection_axis axis, size_t *next)
{
    struct interval run = {0, 0};

    for (; *next < axis.count; ++*next) {
        struct interval more = axis.intervals[*next];

        if (more.start == more.end)
            continue;
        if (run.start == run.end)
            run = more;
        else if (run.end == more.start)
            run.end = more.end;
        else
            break;
    }
    return run;
}

bool selection_axis_equal(struct selection_axis a, struct selection_axis b)
{
    size_t next_a = 0, next_b = 0;

    for (;;) {
        struct interval from_a = take_run(a, &next_a), from_b = take_run(b, &next_b);

        if (from_a.start != from_b.start || from_a.end != from_b.end)
            return false;
        if (from_a.start == from_a.end)
            return true;
    }
}

bool selection_equal(struct selection a, struct selection b)
{
    bool equal = a.ndim == b.ndim;

    for (uint32_t dim = 0; equal && dim < a.ndim; dim++)
        equal = selection_axis_equal(a.axes[dim], b.axes[dim]);
    return equal;
}

bool selection_has_shape(struct selection selection, struct shape shape)
{
    bool equal = selection.ndim == shape.ndim;

    for (uint32_t dim = 0; equal && dim < shape.ndim; dim++)
        equal = selection_axis_length(selection.axes[dim]) == shape.dims[dim];
    return equal;
}

bool selection_is_whole(struct selection selection, struct shape whole)
{
    bool equal = selection.ndim == whole.ndim;

    for (uint32_t dim = 0; equal && dim < whole.ndim; dim++) {
        struct interval all = {0, whole.dims[dim]};

        equal = selection_axis_equal(selection.axes[dim], (struct selection_axis){1, &all});
    }
    return equal;
}

bool selection_axis_is_padded(struct selection_axis axis, uint64_t length)
{
    for (size_t i = 0; i < axis.count; i++)
        if (axis.intervals[i].end > max_u64(length, axis.intervals[i].start))
            return true;
    return false;
}

bool selection_is_padded(struct selection selection, struct shape whole)
{
    assert(selection.ndim == whole.ndim);
    for (uint32_t dim = 0; dim < whole.ndim; dim++)
        if (selection_axis_is_padded(selection.axes[dim], whole.dims[dim]))
            return true;
    return false;
}

static bool axis_ascends(struct selection_axis axis)
{
    for (size_t i = 1; i < axis.count; i++)
        if (axis.intervals[i].start < axis.intervals[i - 1].end)
            return false;
    return true;
}

static bool axes_intersect(struct selection_axis a, struct selection_axis b, uint64_t length)
{
    /* Ascending lists, which is what layouts give, are compared in one pass over both. */
    bool ascend = axis_ascends(a) && axis_ascends(b);
    size_t first = 0;

    for (size_t i = 0; i < a.count; i++) {
        struct interval x = {a.intervals[i].start, min_u64(a.intervals[i].end, length)};

        while (ascend && first < b.count && b.intervals[first].end <= x.start)
            first++;
        for (size_t j = first; j < b.count; j++) {
            struct interval y = b.intervals[j];

            if (max_u64(x.start, y.start) < min_u64(x.end, y.end))
                return true;
            if (ascend && y.start >= x.end)
                break;
        }
    }
    return false;
}

bool selection_intersects(struct selection a, struct selection b, struct shape whole)
{
    assert(a.ndim == whole.ndim && b.ndim == whole.ndim);
    for (uint32_t dim = 0; dim < whole.ndim; dim++)
        if (!axes_intersect(a.axes[dim], b.axes[dim], whole.dims[dim]))
            return false;
    return true;
}

const char *selection_text(struct selection selection, char text[SELECTION_TEXT_SIZE])
{
    enum { LONGEST_ITEM = 2 + 20 + 1 + 20, ENDING = sizeof " ...]" };
    static const struct interval nothing = {0, 0};
    size_t used = 1;

    text[0] = '[';
    for (uint32_t dim = 0; dim < selection.ndim; dim++) {
        struct selection_axis axis = selection.axes[dim];

        if (axis.count == 0)
            axis = (struct selection_axis){1, &nothing};
        for (size_t i = 0; i < axis.count; i++) {
            const char *separator = i > 0 ? "+" : dim > 0 ? ", " : "";

            if (used + LONGEST_ITEM + ENDING > SELECTION_TEXT_SIZE) {
                memcpy(text + used, " ...]", ENDING);
                return text;
            }
            used += (size_t)snprintf(text + used, LONGEST_ITEM + 1, "%s%" PRIu64 ":%" PRIu64,
                                     separator, axis.intervals[i].start, axis.intervals[i].end);
        }
    }
    memcpy(text + used, "]", sizeof "]");
    return text;
}
