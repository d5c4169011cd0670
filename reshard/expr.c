#include "reshard/expr.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "reshard/cast.h"
#include "reshard/expr_node.h"

const struct expr *expr_node_make(struct expr node, struct arena *arena, struct error *err)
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

const struct expr *expr_node_refuse(const char *reason, struct error *err)
{
    error_record(err, CODE_IMPOSSIBLE, "%s", reason);
    return NULL;
}

bool expr_node_is_array(const struct expr *expr)
{
    return expr->type.dtype != DTYPE_STR && !tensor_is_opaque(&expr->type);
}

const struct expr *expr_stored(const struct tensor *stored, const void *leaf, struct arena *arena,
                               struct error *err)
{
    struct expr node = {.op = EXPR_STORED, .type = *stored, .stored = stored, .leaf = leaf};

    node.type.name = NULL;
    node.type.flags &= ~(uint32_t)TENSOR_WIDE_BF16;
    return expr_node_make(node, arena, err);
}

const struct expr *expr_node_constant(struct tensor like, struct shape shape, const void *data,
                                      struct arena *arena, struct error *err)
{
    struct expr node = {.op = EXPR_CONSTANT, .type = like, .constant = data};

    return shape_copy(shape, arena, &node.type.shape, err) < 0 ? NULL
                                                               : expr_node_make(node, arena, err);
}

const struct expr *expr_constant(enum dtype dtype, struct shape shape, const void *data,
                                 struct arena *arena, struct error *err)
{
    return expr_node_constant((struct tensor){.dtype = dtype}, shape, data, arena, err);
}

uint32_t expr_node_next_long(struct shape shape, uint32_t dim)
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
    uint32_t from = expr_node_next_long(old, 0), to = expr_node_next_long(shape, 0);

    while (from < old.ndim && to < shape.ndim && old.dims[from] == shape.dims[to]) {
        from = expr_node_next_long(old, from + 1);
        to = expr_node_next_long(shape, to + 1);
    }
    if (from < old.ndim || to < shape.ndim || !expr_node_is_array(in))
        return expr_node_refuse("a reshape can only add or drop dimensions of length 1", err);
    return shape_copy(shape, arena, &node.type.shape, err) < 0 ? NULL
                                                               : expr_node_make(node, arena, err);
}

static const struct expr *skip_reshape(const struct expr *expr)
{
    return expr->op == EXPR_RESHAPE ? expr->input : expr;
}

static bool moves_elements(const struct expr *expr)
{
    return expr->op == EXPR_STRIDE || expr->op == EXPR_TRANSPOSE;
}

/* The first concatenation, part or constant on the way down. */
static const struct expr *skip_to_parts(const struct expr *expr)
{
    while (expr->op == EXPR_RESHAPE || moves_elements(expr))
        expr = expr->input;
    return expr;
}

size_t expr_part_count(const struct expr *expr)
{
    expr = skip_to_parts(expr);
    return expr->op == EXPR_CONCAT ? expr->part_count : expr->op != EXPR_CONSTANT;
}

static const struct expr *part_expr(const struct expr *expr, size_t index)
{
    assert(index < expr_part_count(expr));
    expr = skip_to_parts(expr);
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
    if (concat->type.bytes == 0)
        return 1;
    shape_elements((struct shape){concat->axis, concat->type.shape.dims}, &rounds);
    return rounds * concat->groups;
}

static bool can_join(const struct expr *a, const struct expr *b, uint32_t axis)
{
    bool alike = expr_node_is_array(b) && a->type.dtype == b->type.dtype &&
                 a->type.flags == b->type.flags && a->type.shape.ndim == b->type.shape.ndim &&
                 axis < b->type.shape.ndim;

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
    return expr_interleave(inputs, count, axis, 1, arena, err);
}

const struct expr *expr_interleave(const struct expr *const *inputs, size_t count, uint32_t axis,
                                   uint64_t groups, struct arena *arena, struct error *err)
{
    struct expr node = {.op = EXPR_CONCAT, .axis = axis, .input_count = count};
    uint64_t dims[LIMIT_DIMS], length = 0;
    const struct expr *joined;

    assert(count > 0 && groups > 0);
    for (size_t i = 0; i < count; i++) {
        if (!inputs[i])
            return NULL;
        if (!can_join(inputs[0], inputs[i], axis) ||
            !checked_add(length, inputs[i]->type.shape.dims[axis], &length))
            return expr_node_refuse("its parts differ in type or shape, so they cannot be joined",
                                    err);
        if (inputs[i]->type.shape.dims[axis] % groups != 0)
            return expr_node_refuse("its parts cannot be cut into that many equal groups", err);
    }
    if (count == 1)
        return inputs[0];
    node.type = inputs[0]->type;
    node.groups = length > 0 ? groups : 1;
    memcpy(dims, node.type.shape.dims, node.type.shape.ndim * sizeof *dims);
    dims[axis] = length;
    node.inputs = arena_copy(arena, (const void *)inputs, count * sizeof(const struct expr *), err);
    if (!node.inputs || list_parts(&node, arena, err) < 0 ||
        shape_copy((struct shape){node.type.shape.ndim, dims}, arena, &node.type.shape, err) < 0)
        return NULL;
    joined = expr_node_make(node, arena, err);
    for (size_t i = 0; joined && i < count; i++) {
        if (inputs[i]->type.bytes % expr_concat_rounds(joined) != 0)
            return expr_node_refuse("its parts would meet inside a byte", err);
    }
    return joined;
}

const struct expr *expr_node_stride(const struct expr *in, uint32_t axis, uint64_t groups,
                                    uint64_t run, uint64_t period, struct arena *arena,
                                    struct error *err)
{
    if (!in || groups == 1 || run == period)
        return in;

    struct expr node = {.op = EXPR_STRIDE, .axis = axis, .type = in->type, .groups = groups};
    uint64_t dims[LIMIT_DIMS], bytes;
    struct shape shape = {in->type.shape.ndim, dims}, row = {shape.ndim - axis, dims + axis};

    node.input = in;
    node.period = period;
    memcpy(dims, in->type.shape.dims, shape.ndim * sizeof *dims);
    for (int i = 0; i < 2; i++) {
        dims[axis] = i == 0 ? run : period;
        if (!shape_bytes(row, in->type.dtype, &bytes))
            return expr_node_refuse("its groups would be cut inside a byte", err);
    }
    dims[axis] = groups * run;
    if (shape_copy(shape, arena, &node.type.shape, err) < 0)
        return NULL;
    return expr_node_make(node, arena, err);
}

const struct expr *expr_stride(const struct expr *in, uint32_t axis, uint64_t groups,
                               struct interval share, struct arena *arena, struct error *err)
{
    if (!in)
        return NULL;

    uint64_t period = in->type.shape.dims[axis] / groups, run = share.end - share.start;

    assert(period * groups == in->type.shape.dims[axis] && share.end <= period);
    if (run == 0)
        return expr_range(in, axis, share, arena, err);
    share.end += (groups - 1) * period;
    return expr_node_stride(expr_range(in, axis, share, arena, err), axis, groups, run, period,
                            arena, err);
}

const struct expr *expr_transpose(const struct expr *in, struct arena *arena, struct error *err)
{
    if (!in)
        return NULL;

    struct expr node = {.op = EXPR_TRANSPOSE, .type = in->type, .input = in};
    const uint32_t ndim = in->type.shape.ndim;
    uint64_t dims[LIMIT_DIMS];

    if (!expr_node_is_array(in) || ndim < 2)
        return expr_node_refuse("it is no matrix, so it cannot be transposed", err);
    if (dtype_bits(in->type.dtype) % 8 != 0 || in->type.flags & TENSOR_INT4)
        return expr_node_refuse("its elements share bytes, so it cannot be transposed", err);
    if (in->op == EXPR_TRANSPOSE)
        return in->input;
    memcpy(dims, in->type.shape.dims, ndim * sizeof *dims);
    dims[ndim - 2] = in->type.shape.dims[ndim - 1];
    dims[ndim - 1] = in->type.shape.dims[ndim - 2];
    if (shape_copy((struct shape){ndim, dims}, arena, &node.type.shape, err) < 0)
        return NULL;
    return expr_node_make(node, arena, err);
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
    return inputs ? expr_interleave(inputs, in->input_count, in->axis, in->groups, arena, err)
                  : NULL;
}

const struct expr *expr_cast(const struct expr *in, enum dtype dtype, struct arena *arena,
                             struct error *err)
{
    if (!in || in->type.dtype == dtype)
        return in;
    assert(expr_node_is_array(in) && dtype_is_castable(in->type.dtype) && dtype_is_castable(dtype));

    struct expr node = {.op = EXPR_CAST, .type = in->type, .input = in};

    switch (in->op) {
    case EXPR_CONSTANT:
        return cast_constant(in, dtype, arena, err);
    case EXPR_CAST:
        return expr_node_refuse("it would be cast twice", err);
    case EXPR_RESHAPE:
        return expr_reshape(expr_cast(in->input, dtype, arena, err), in->type.shape, arena, err);
    case EXPR_CONCAT:
        return cast_concat(in, dtype, arena, err);
    case EXPR_STRIDE:
    case EXPR_TRANSPOSE:
        node = *in;
        node.input = expr_cast(in->input, dtype, arena, err);
        if (!node.input)
            return NULL;
        break;
    case EXPR_STORED:
    case EXPR_SELECT:
        break;
    }
    node.type.dtype = dtype;
    return expr_node_make(node, arena, err);
}

/* Whether the bytes are those of its parts, one whole part after another. */
static bool is_sequence(const struct expr *expr)
{
    expr = skip_reshape(expr);
    if (expr->op != EXPR_CONCAT)
        return expr->op != EXPR_CONSTANT && !moves_elements(expr);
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
        const struct expr *input = skip_reshape(concat->inputs[i]);

        if (input->op == EXPR_CONCAT || input->op == EXPR_CONSTANT || moves_elements(input))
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
    const uint64_t stride_mark = UINT64_MAX - 2, transpose_mark = UINT64_MAX - 3;
    const struct expr *at = skip_reshape(expr);
    bool is_zeros = at->op == EXPR_CONSTANT && !at->constant && at->type.bytes > 0;
    bool is_tree = at->op == EXPR_CONCAT && !is_flat(at);

    hasher_add_u64(hasher, at->type.dtype);
    hasher_add_u64(hasher, at->type.bytes);
    if (moves_elements(at)) {
        const uint64_t move[] = {at->op == EXPR_STRIDE ? stride_mark : transpose_mark, at->axis,
                                 at->groups, at->period, at->type.shape.ndim};

        hasher_add(hasher, move, sizeof move);
        hasher_add(hasher, at->type.shape.dims, at->type.shape.ndim * sizeof(uint64_t));
        expr_hash(at->input, hash_leaf, hasher);
        return;
    }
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
