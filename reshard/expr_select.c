/* How a selection passes through each operation of an expression, down to its leaves. */
#include <assert.h>
#include <string.h>

#include "base/checked.h"
#include "reshard/expr_node.h"
#include "reshard/gather.h"

static const struct expr *select_stored(const struct expr *in, struct selection wanted,
                                        struct arena *arena, struct error *err)
{
    struct expr node = {.op = EXPR_SELECT, .type = in->type, .input = in};

    if (selection_copy(wanted, arena, &node.selection, err) < 0 ||
        selection_shape(wanted, arena, &node.type.shape, err) < 0)
        return NULL;
    return expr_node_make(node, arena, err);
}

static const struct expr *select_again(const struct expr *in, struct selection wanted,
                                       struct arena *arena, struct error *err)
{
    struct selection both;

    if (selection_compose(in->selection, in->input->type.shape, wanted, arena, &both, err) < 0)
        return NULL;
    return expr_select(in->input, both, arena, err);
}

static int constant_window(void *context, size_t source, uint64_t offset, uint64_t reach,
                           struct bytes *out, struct error *err)
{
    const struct expr *in = context;

    (void)source, (void)reach, (void)err;
    *out = (struct bytes){(const uint8_t *)in->constant + offset, in->type.bytes - offset};
    return 0;
}

static const struct expr *select_constant(const struct expr *in, struct selection wanted,
                                          struct arena *arena, struct error *err)
{
    struct selection whole;
    struct gather_spec spec = {in->type.shape, in->type.dtype,   0, DTYPE_NONE, wanted,
                               &whole,         .source_count = 1};
    const struct gather *gather;
    struct shape shape;
    void *data = NULL;

    if (selection_shape(wanted, arena, &shape, err) < 0)
        return NULL;
    if (in->constant) {
        if (selection_whole(in->type.shape, arena, &whole, err) < 0 ||
            gather_compile(&spec, arena, &gather, err) < 0)
            return NULL;
        data = arena_alloc(arena, gather_size(gather), 1, err);
        if (!data ||
            gather_read(gather, 0, data, gather_size(gather), constant_window, (void *)in, err) < 0)
            return NULL;
    }
    return expr_node_constant(in->type, shape, data, arena, err);
}

/* A selection of inputs that lie end to end along one axis, while it is dealt out to them. */
struct dealing {
    struct selection wanted;
    uint32_t axis;
    struct arena *arena;
    const struct expr **results;
    size_t count, capacity;
};

static int add_result(struct dealing *dealing, const struct expr *result, struct error *err)
{
    if (!result || arena_reserve(dealing->arena, &dealing->results, &dealing->capacity,
                                 dealing->count + 1, sizeof(const struct expr *), err) < 0)
        return -1;
    dealing->results[dealing->count++] = result;
    return 0;
}

/* Adds `range` of the input along the axis, or zeros of that length if `zeros` is set. */
static int deal(struct dealing *dealing, const struct expr *input, struct interval range,
                bool zeros, struct error *err)
{
    struct selection_axis axes[LIMIT_DIMS];
    struct selection own = {dealing->wanted.ndim, axes};
    const struct expr *result = NULL;
    struct shape shape;

    memcpy(axes, dealing->wanted.axes, own.ndim * sizeof *axes);
    axes[dealing->axis] = (struct selection_axis){1, &range};
    if (!zeros)
        result = expr_select(input, own, dealing->arena, err);
    else if (selection_shape(own, dealing->arena, &shape, err) == 0)
        result = expr_node_constant(input->type, shape, NULL, dealing->arena, err);
    return add_result(dealing, result, err);
}

static const struct expr *select_joined(const struct expr *const *inputs, size_t count,
                                        uint32_t axis, struct selection wanted, struct arena *arena,
                                        struct error *err)
{
    struct dealing dealing = {.wanted = wanted, .axis = axis, .arena = arena};

    for (size_t i = 0; i < wanted.axes[axis].count; i++) {
        struct interval run = wanted.axes[axis].intervals[i];
        uint64_t start = 0;

        for (size_t j = 0; j < count && start < run.end; j++) {
            uint64_t end = start + inputs[j]->type.shape.dims[axis];
            struct interval own = {max_u64(run.start, start) - start,
                                   min_u64(run.end, end) - start};

            if (own.start < own.end && deal(&dealing, inputs[j], own, false, err) < 0)
                return NULL;
            start = end;
        }
        run.start = max_u64(run.start, start);
        if (run.start < run.end && deal(&dealing, inputs[0], run, true, err) < 0)
            return NULL;
    }
    if (dealing.count == 0 && deal(&dealing, inputs[0], (struct interval){0, 0}, true, err) < 0)
        return NULL;
    return expr_concat(dealing.results, dealing.count, axis, arena, err);
}

/* Some whole groups of a stride or a concatenation, with the other dimensions as they are wanted.
 * One group alone is a plain selection or a plain concatenation. */
static const struct expr *take_groups(const struct dealing *dealing, const struct expr *in,
                                      uint64_t first, uint64_t count, struct error *err)
{
    struct selection_axis axes[LIMIT_DIMS];
    struct selection own = {dealing->wanted.ndim, axes};
    struct arena *arena = dealing->arena;
    const struct expr **inputs;
    struct interval range;

    memcpy(axes, dealing->wanted.axes, own.ndim * sizeof *axes);
    axes[in->axis] = (struct selection_axis){1, &range};
    if (in->op == EXPR_STRIDE) {
        uint64_t run = in->type.shape.dims[in->axis] / in->groups;

        range = (struct interval){first * in->period, (first + count - 1) * in->period + run};
        return expr_node_stride(expr_select(in->input, own, arena, err), in->axis, count, run,
                                in->period, arena, err);
    }
    inputs = arena_alloc(arena, in->input_count, sizeof(const struct expr *), err);
    for (size_t i = 0; inputs && i < in->input_count; i++) {
        uint64_t run = in->inputs[i]->type.shape.dims[in->axis] / in->groups;

        range = (struct interval){first * run, (first + count) * run};
        inputs[i] = expr_select(in->inputs[i], own, arena, err);
        if (!inputs[i])
            return NULL;
    }
    return inputs ? expr_interleave(inputs, in->input_count, in->axis, count, arena, err) : NULL;
}

/* Each interval is at most the end of a group, whole groups, the start of one, and padding. */
static const struct expr *select_grouped(const struct expr *in, struct selection wanted,
                                         struct arena *arena, struct error *err)
{
    struct dealing dealing = {.wanted = wanted, .axis = in->axis, .arena = arena};
    const uint64_t length = in->type.shape.dims[in->axis], size = length / in->groups;

    for (size_t i = 0; i < wanted.axes[in->axis].count; i++) {
        struct interval run = wanted.axes[in->axis].intervals[i];

        while (run.start < min_u64(run.end, length)) {
            uint64_t left = min_u64(run.end, length) - run.start, skip = run.start % size;
            uint64_t count = skip == 0 ? max_u64(left / size, 1) : 1;
            struct interval own = {skip, min_u64(skip + left, count * size)};
            const struct expr *groups = take_groups(&dealing, in, run.start / size, count, err);

            if (add_result(&dealing, expr_range(groups, in->axis, own, arena, err), err) < 0)
                return NULL;
            run.start += own.end - own.start;
        }
        if (run.start < run.end && deal(&dealing, in, run, true, err) < 0)
            return NULL;
    }
    if (dealing.count == 0 && deal(&dealing, in, (struct interval){0, 0}, true, err) < 0)
        return NULL;
    return expr_concat(dealing.results, dealing.count, in->axis, arena, err);
}

static const struct expr *select_transposed(const struct expr *in, struct selection wanted,
                                            struct arena *arena, struct error *err)
{
    struct selection_axis axes[LIMIT_DIMS];

    memcpy(axes, wanted.axes, wanted.ndim * sizeof *axes);
    axes[wanted.ndim - 2] = wanted.axes[wanted.ndim - 1];
    axes[wanted.ndim - 1] = wanted.axes[wanted.ndim - 2];
    return expr_transpose(expr_select(in->input, (struct selection){wanted.ndim, axes}, arena, err),
                          arena, err);
}

static const struct expr *select_reshaped(const struct expr *in, struct selection wanted,
                                          struct arena *arena, struct error *err)
{
    static const struct interval first = {0, 1};
    const struct selection_axis only = {1, &first};
    struct shape outer = in->type.shape, inner = in->input->type.shape, shape;
    struct selection_axis axes[LIMIT_DIMS];

    /* A dimension of length 1 that is padded, repeated or left empty is a join of one input. */
    for (uint32_t dim = 0; dim < outer.ndim; dim++) {
        if (outer.dims[dim] == 1 && !selection_axis_equal(wanted.axes[dim], only))
            return select_joined(&in, 1, dim, wanted, arena, err);
    }
    for (uint32_t dim = 0, from = 0; dim < inner.ndim; dim++) {
        from = expr_node_next_long(outer, from);
        axes[dim] = inner.dims[dim] == 1 ? only : wanted.axes[from++];
    }
    if (selection_shape(wanted, arena, &shape, err) < 0)
        return NULL;
    return expr_reshape(expr_select(in->input, (struct selection){inner.ndim, axes}, arena, err),
                        shape, arena, err);
}

const struct expr *expr_select(const struct expr *in, struct selection wanted, struct arena *arena,
                               struct error *err)
{
    if (!in)
        return NULL;
    if (!expr_node_is_array(in))
        return expr_node_refuse("it is no array, so it cannot be cut", err);
    assert(wanted.ndim == in->type.shape.ndim);
    if (selection_is_whole(wanted, in->type.shape))
        return in;
    switch (in->op) {
    case EXPR_STORED:
        return select_stored(in, wanted, arena, err);
    case EXPR_CONSTANT:
        return select_constant(in, wanted, arena, err);
    case EXPR_SELECT:
        return select_again(in, wanted, arena, err);
    case EXPR_CAST:
        return expr_cast(expr_select(in->input, wanted, arena, err), in->type.dtype, arena, err);
    case EXPR_RESHAPE:
        return select_reshaped(in, wanted, arena, err);
    case EXPR_TRANSPOSE:
        return select_transposed(in, wanted, arena, err);
    case EXPR_STRIDE:
    case EXPR_CONCAT:
        break;
    }
    if (in->groups > 1)
        return select_grouped(in, wanted, arena, err);
    return select_joined(in->inputs, in->input_count, in->axis, wanted, arena, err);
}

const struct expr *expr_range(const struct expr *in, uint32_t axis, struct interval range,
                              struct arena *arena, struct error *err)
{
    struct selection_axis axes[LIMIT_DIMS];
    struct interval intervals[LIMIT_DIMS];

    if (!in)
        return NULL;
    for (uint32_t dim = 0; dim < in->type.shape.ndim; dim++) {
        intervals[dim] = dim == axis ? range : (struct interval){0, in->type.shape.dims[dim]};
        axes[dim] = (struct selection_axis){1, &intervals[dim]};
    }
    return expr_select(in, (struct selection){in->type.shape.ndim, axes}, arena, err);
}
