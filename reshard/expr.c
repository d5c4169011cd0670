#include "reshard/expr.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "reshard/cast.h"
#include "reshard/gather.h"

/* Allocates a copy of `node`, with the size that follows from its shape and dtype. */
static const struct expr *make(struct expr node, struct arena *arena, struct error *err)
{
    struct expr *expr;

    if (node.type.dtype != DTYPE_STR && !tensor_is_opaque(&node.type) &&
        !shape_bytes(node.type.shape, node.type.dtype, &node.type.bytes)) {
        error_record(err, CODE_IMPOSSIBLE,
                     "this cut of its %s elements falls inside a byte, or is too large; cut it "
                     "elsewhere",
                     dtype_name(node.type.dtype));
        return NULL;
    }
    expr = arena_alloc(arena, 1, sizeof *expr, err);
    if (expr)
        *expr = node;
    return expr;
}

static const struct expr *refuse(const char *reason, struct error *err)
{
    error_record(err, CODE_IMPOSSIBLE, "%s", reason);
    return NULL;
}

static bool is_array(const struct expr *expr)
{
    return expr->type.dtype != DTYPE_STR && !tensor_is_opaque(&expr->type);
}

const struct expr *expr_stored(const struct tensor *stored, const void *leaf, struct arena *arena,
                               struct error *err)
{
    struct expr node = {.op = EXPR_STORED, .type = *stored, .stored = stored, .leaf = leaf};

    node.type.name = NULL;
    node.type.flags &= ~(uint32_t)TENSOR_WIDE_BF16;
    return make(node, arena, err);
}

/* A constant with the dtype and flags of `like`. */
static const struct expr *make_constant(struct tensor like, struct shape shape, const void *data,
                                        struct arena *arena, struct error *err)
{
    struct expr node = {.op = EXPR_CONSTANT, .type = like, .constant = data};

    return shape_copy(shape, arena, &node.type.shape, err) < 0 ? NULL : make(node, arena, err);
}

const struct expr *expr_constant(enum dtype dtype, struct shape shape, const void *data,
                                 struct arena *arena, struct error *err)
{
    return make_constant((struct tensor){.dtype = dtype}, shape, data, arena, err);
}

/* The first dimension from `dim` on whose length is not 1, or ndim. */
static uint32_t next_long(struct shape shape, uint32_t dim)
{
    while (dim < shape.ndim && shape.dims[dim] == 1)
        dim++;
    return dim;
}

const struct expr *expr_reshape(const struct expr *in, struct shape shape, struct arena *arena,
                                struct error *err)
{
    if (!in)
        return NULL;
    if (in->op == EXPR_RESHAPE)
        in = in->input;
    if (shape_equal(in->type.shape, shape))
        return in;

    struct expr node = {.op = EXPR_RESHAPE, .type = in->type, .input = in};
    struct shape old = in->type.shape;
    uint32_t from = next_long(old, 0), to = next_long(shape, 0);

    while (from < old.ndim && to < shape.ndim && old.dims[from] == shape.dims[to]) {
        from = next_long(old, from + 1);
        to = next_long(shape, to + 1);
    }
    if (from < old.ndim || to < shape.ndim || !is_array(in))
        return refuse("a reshape can only add or drop dimensions of length 1", err);
    return shape_copy(shape, arena, &node.type.shape, err) < 0 ? NULL : make(node, arena, err);
}

static const struct expr *skip_reshape(const struct expr *expr)
{
    return expr->op == EXPR_RESHAPE ? expr->input : expr;
}

size_t expr_part_count(const struct expr *expr)
{
    expr = skip_reshape(expr);
    return expr->op == EXPR_CONCAT ? expr->part_count : expr->op != EXPR_CONSTANT;
}

static const struct expr *part_expr(const struct expr *expr, size_t index)
{
    assert(index < expr_part_count(expr));
    expr = skip_reshape(expr);
    return expr->op == EXPR_CONCAT ? expr->parts[index] : expr;
}

struct expr_part expr_part_at(const struct expr *expr, size_t index)
{
    const struct expr *at = part_expr(expr, index);
    struct expr_part part = {.dtype = at->type.dtype};

    if (at->op == EXPR_CAST)
        at = at->input;
    if (at->op == EXPR_SELECT) {
        part.selection = &at->selection;
        at = at->input;
    }
    part.leaf = at->leaf;
    part.stored = at->stored;
    return part;
}

uint64_t expr_concat_rounds(const struct expr *concat)
{
    uint64_t rounds = 1;

    /* The product may overflow only in a tensor that a later dimension makes empty. */
    if (concat->type.bytes > 0)
        shape_elements((struct shape){concat->axis, concat->type.shape.dims}, &rounds);
    return rounds;
}

static bool can_join(const struct expr *a, const struct expr *b, uint32_t axis)
{
    bool alike = is_array(b) && a->type.dtype == b->type.dtype && a->type.flags == b->type.flags &&
                 a->type.shape.ndim == b->type.shape.ndim && axis < b->type.shape.ndim;

    for (uint32_t dim = 0; alike && dim < a->type.shape.ndim; dim++)
        alike = dim == axis || a->type.shape.dims[dim] == b->type.shape.dims[dim];
    return alike;
}

static int list_parts(struct expr *concat, struct arena *arena, struct error *err)
{
    const struct expr **parts;
    size_t count = 0;

    for (size_t i = 0; i < concat->input_count; i++)
        count += expr_part_count(concat->inputs[i]);
    parts = arena_alloc(arena, count, sizeof(const struct expr *), err);
    if (!parts)
        return -1;
    for (size_t i = 0; i < concat->input_count; i++) {
        for (size_t j = 0; j < expr_part_count(concat->inputs[i]); j++)
            parts[concat->part_count++] = part_expr(concat->inputs[i], j);
    }
    concat->parts = parts;
    return 0;
}

const struct expr *expr_concat(const struct expr *const *inputs, size_t count, uint32_t axis,
                               struct arena *arena, struct error *err)
{
    struct expr node = {.op = EXPR_CONCAT, .axis = axis, .input_count = count};
    uint64_t dims[LIMIT_DIMS], length = 0;
    const struct expr *joined;

    assert(count > 0);
    for (size_t i = 0; i < count; i++) {
        if (!inputs[i])
            return NULL;
        if (!can_join(inputs[0], inputs[i], axis) ||
            !checked_add(length, inputs[i]->type.shape.dims[axis], &length))
            return refuse("its parts differ in type or shape, so they cannot be joined", err);
    }
    if (count == 1)
        return inputs[0];
    node.type = inputs[0]->type;
    memcpy(dims, node.type.shape.dims, node.type.shape.ndim * sizeof *dims);
    dims[axis] = length;
    node.inputs = arena_copy(arena, (const void *)inputs, count * sizeof(const struct expr *), err);
    if (!node.inputs || list_parts(&node, arena, err) < 0 ||
        shape_copy((struct shape){node.type.shape.ndim, dims}, arena, &node.type.shape, err) < 0)
        return NULL;
    joined = make(node, arena, err);
    for (size_t i = 0; joined && i < count; i++) {
        if (inputs[i]->type.bytes % expr_concat_rounds(joined) != 0)
            return refuse("its parts would meet inside a byte", err);
    }
    return joined;
}

static const struct expr *cast_constant(const struct expr *in, enum dtype dtype,
                                        struct arena *arena, struct error *err)
{
    struct cast cast = cast_choose(in->type.dtype, 0, dtype);
    size_t count = in->type.bytes / cast.in_size;
    uint8_t *data = NULL;

    if (in->constant) {
        data = arena_alloc(arena, count, cast.out_size, err);
        if (!data)
            return NULL;
        cast.run(in->constant, data, count);
    }
    return expr_constant(dtype, in->type.shape, data, arena, err);
}

static const struct expr *cast_concat(const struct expr *in, enum dtype dtype, struct arena *arena,
                                      struct error *err)
{
    const struct expr **inputs =
        arena_alloc(arena, in->input_count, sizeof(const struct expr *), err);

    for (size_t i = 0; inputs && i < in->input_count; i++) {
        inputs[i] = expr_cast(in->inputs[i], dtype, arena, err);
        if (!inputs[i])
            return NULL;
    }
    return inputs ? expr_concat(inputs, in->input_count, in->axis, arena, err) : NULL;
}

const struct expr *expr_cast(const struct expr *in, enum dtype dtype, struct arena *arena,
                             struct error *err)
{
    if (!in || in->type.dtype == dtype)
        return in;
    assert(is_array(in) && dtype_is_castable(in->type.dtype) && dtype_is_castable(dtype));

    struct expr node = {.op = EXPR_CAST, .type = in->type, .input = in};

    switch (in->op) {
    case EXPR_CONSTANT:
        return cast_constant(in, dtype, arena, err);
    case EXPR_CAST:
        return refuse("it would be cast twice", err);
    case EXPR_RESHAPE:
        return expr_reshape(expr_cast(in->input, dtype, arena, err), in->type.shape, arena, err);
    case EXPR_CONCAT:
        return cast_concat(in, dtype, arena, err);
    case EXPR_STORED:
    case EXPR_SELECT:
        break;
    }
    node.type.dtype = dtype;
    return make(node, arena, err);
}

static const struct expr *select_stored(const struct expr *in, struct selection wanted,
                                        struct arena *arena, struct error *err)
{
    struct expr node = {.op = EXPR_SELECT, .type = in->type, .input = in};

    if (selection_copy(wanted, arena, &node.selection, err) < 0 ||
        selection_shape(wanted, arena, &node.type.shape, err) < 0)
        return NULL;
    return make(node, arena, err);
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
    return make_constant(in->type, shape, data, arena, err);
}

/* A selection of inputs that lie end to end along one axis, while it is dealt out to them. */
struct dealing {
    struct selection wanted;
    uint32_t axis;
    struct arena *arena;
    const struct expr **results;
    size_t count, capacity;
};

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
        result = make_constant(input->type, shape, NULL, dealing->arena, err);
    if (!result || arena_reserve(dealing->arena, &dealing->results, &dealing->capacity,
                                 dealing->count + 1, sizeof(const struct expr *), err) < 0)
        return -1;
    dealing->results[dealing->count++] = result;
    return 0;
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
        from = next_long(outer, from);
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
    if (!is_array(in))
        return refuse("it is no array, so it cannot be cut", err);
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
    case EXPR_CONCAT:
        break;
    }
    return select_joined(in->inputs, in->input_count, in->axis, wanted, arena, err);
}

/* Whether the bytes are those of its parts, one whole part after another. */
static bool is_sequence(const struct expr *expr)
{
    expr = skip_reshape(expr);
    if (expr->op != EXPR_CONCAT)
        return expr->op != EXPR_CONSTANT;
    for (size_t i = 0; i < expr->input_count; i++) {
        if (!is_sequence(expr->inputs[i]))
            return false;
    }
    return expr_concat_rounds(expr) == 1;
}

/* Whether a list of its parts and a count of rounds say all about a concatenation. */
static bool is_flat(const struct expr *concat)
{
    for (size_t i = 0; i < concat->input_count; i++) {
        enum expr_op op = skip_reshape(concat->inputs[i])->op;

        if (op == EXPR_CONCAT || op == EXPR_CONSTANT)
            return is_sequence(concat);
    }
    return true;
}

static void hash_part(struct expr_part part, expr_leaf_hash *hash_leaf, struct hasher *hasher)
{
    hash_leaf(part.leaf, hasher);
    hasher_add_u64(hasher, part.selection ? part.selection->ndim : UINT64_MAX);
    for (uint32_t dim = 0; part.selection && dim < part.selection->ndim; dim++) {
        const struct selection_axis *axis = &part.selection->axes[dim];

        hasher_add_u64(hasher, axis->count);
        hasher_add(hasher, axis->intervals, axis->count * sizeof *axis->intervals);
    }
}

void expr_hash(const struct expr *expr, expr_leaf_hash *hash_leaf, struct hasher *hasher)
{
    /* These stand where a count of parts would. */
    const uint64_t zeros_mark = UINT64_MAX, tree_mark = UINT64_MAX - 1;
    const struct expr *at = skip_reshape(expr);
    bool is_zeros = at->op == EXPR_CONSTANT && !at->constant && at->type.bytes > 0;
    bool is_tree = at->op == EXPR_CONCAT && !is_flat(at);

    hasher_add_u64(hasher, at->type.dtype);
    hasher_add_u64(hasher, at->type.bytes);
    hasher_add_u64(hasher, is_zeros ? zeros_mark : is_tree ? tree_mark : expr_part_count(at));
    hasher_add_u64(hasher, at->op == EXPR_CONCAT ? expr_concat_rounds(at) : 1);
    if (is_tree) {
        hasher_add_u64(hasher, at->input_count);
        for (size_t i = 0; i < at->input_count; i++)
            expr_hash(at->inputs[i], hash_leaf, hasher);
        return;
    }
    if (at->op == EXPR_CONSTANT && at->constant)
        hasher_add(hasher, at->constant, at->type.bytes);
    for (size_t i = 0; i < expr_part_count(at); i++)
        hash_part(expr_part_at(at, i), hash_leaf, hasher);
}

struct tensor named_expr_tensor(const struct named_expr *named)
{
    struct tensor tensor = named->expr->type;

    tensor.name = named->name;
    return tensor;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct named_expr *)a)->name, ((const struct named_expr *)b)->name);
}

void named_expr_sort(struct named_expr *list, size_t count)
{
    /* Most steps keep the order, and looking costs less than sorting. */
    for (size_t i = 1; i < count; i++) {
        if (compare_names(&list[i - 1], &list[i]) > 0) {
            qsort(list, count, sizeof *list, compare_names);
            return;
        }
    }
}
