#include "layouts/maps/packing.h"

#include <string.h>

#include "base/checked.h"

#define misfit(err, ...) error_set_code(err, CODE_CONFIG_MISMATCH, __VA_ARGS__)

/* A shape that a rule asks for. A length of 0 stands for any. */
struct wanted_shape {
    uint32_t ndim;
    uint64_t dims[LIMIT_DIMS + PATTERN_INDICES_MAX];
    uint64_t lengths[MAP_PARTS_MAX]; /* Of the block's parts, if the rule lists them. */
};

int packing_init(struct map_packing *packing, const struct map_rule *rule,
                 const struct map_side *side, size_t place, const struct pattern *name,
                 const uint64_t *counts, const struct formula_scope *scope, struct error *err)
{
    *packing = (struct map_packing){.rule = rule, .side = side, .groups = 1, .block_count = 1};
    packing->first_part = place;
    packing->part_count = side->name_count > 1 ? 1 : rule->part_count;
    for (uint32_t index = 0; index < PATTERN_INDICES_MAX; index++) {
        if (!((rule->indices & ~name->indices) >> index & 1))
            continue;
        packing->stacked[packing->stacked_count] = index;
        packing->counts[packing->stacked_count++] = counts[index];
        if (!checked_mul(packing->block_count, counts[index], &packing->block_count) ||
            packing->block_count > LIMIT_TENSORS)
            return misfit(err, "it would be a stack of more than %d tensors", LIMIT_TENSORS);
    }
    return side->groups ? formula_length(side->groups, scope, &packing->groups, err) : 0;
}

bool packing_moves(const struct map_packing *packing)
{
    return packing->part_count > 1 || packing->stacked_count > 0 || packing->side->transposed ||
           packing->side->padded;
}

void packing_indices_of(const struct map_packing *packing, uint64_t block, uint64_t *indices)
{
    for (uint32_t i = packing->stacked_count; i-- > 0; block /= packing->counts[i])
        indices[packing->stacked[i]] = block % packing->counts[i];
}

uint64_t packing_block_of(const struct map_packing *packing, const uint64_t *indices)
{
    uint64_t block = 0;

    for (uint32_t i = 0; i < packing->stacked_count; i++)
        block = block * packing->counts[i] + indices[packing->stacked[i]];
    return block;
}

static uint32_t leading_dims(const struct map_packing *packing)
{
    return packing->side->stacked_in_rows ? 0 : packing->stacked_count;
}

static int want_block(const struct map_packing *packing, const struct formula_scope *scope,
                      uint64_t *dims, uint64_t *lengths, struct error *err)
{
    const json_t *shape = packing->rule->shape;

    for (size_t dim = 0; dim < json_array_size(shape); dim++) {
        const json_t *length = json_array_get(shape, dim);

        for (size_t i = 0; json_is_array(length) && i < packing->part_count; i++) {
            const json_t *part = json_array_get(length, packing->first_part + i);

            if (formula_length(part, scope, &lengths[i], err) < 0)
                return -1;
            if (!checked_add(dims[dim], lengths[i], &dims[dim]))
                return misfit(err, "the lengths of its parts are too large");
        }
        if (!json_is_array(length) && !json_is_null(length) &&
            formula_length(length, scope, &dims[dim], err) < 0)
            return -1;
    }
    return 0;
}

static int want_shape(const struct map_packing *packing, struct shape actual,
                      const struct formula_scope *scope, struct wanted_shape *out,
                      struct error *err)
{
    const uint32_t leading = leading_dims(packing);
    uint64_t *block = out->dims + leading;

    *out = (struct wanted_shape){.ndim = (uint32_t)max_u64(actual.ndim, leading)};
    if (packing->rule->shape)
        out->ndim = leading + (uint32_t)json_array_size(packing->rule->shape);
    memcpy(out->dims, packing->counts, leading * sizeof *out->dims);
    if (want_block(packing, scope, block, out->lengths, err) < 0)
        return -1;
    if (packing->side->transposed && out->ndim >= leading + 2) {
        uint64_t last = out->dims[out->ndim - 1];

        out->dims[out->ndim - 1] = out->dims[out->ndim - 2];
        out->dims[out->ndim - 2] = last;
    }
    if (packing->side->stacked_in_rows && !checked_mul(*block, packing->block_count, block))
        return misfit(err, "its stack would be too large");
    return 0;
}

static int check_shape(const struct map_packing *packing, struct shape actual,
                       const struct formula_scope *scope, struct wanted_shape *wanted,
                       struct error *err)
{
    char has[SHAPE_TEXT_SIZE], wants[SHAPE_TEXT_SIZE];
    uint64_t multiple = 0;
    bool fits;

    if (want_shape(packing, actual, scope, wanted, err) < 0 ||
        (packing->side->padded && formula_length(packing->side->padded, scope, &multiple, err) < 0))
        return -1;
    fits = actual.ndim == wanted->ndim;
    for (uint32_t dim = 0; dim < min_u64(actual.ndim, wanted->ndim); dim++) {
        uint64_t length = actual.dims[dim];

        if (wanted->dims[dim] == 0)
            wanted->dims[dim] = length;
        fits &=
            length == wanted->dims[dim] || (multiple > 0 && dim == leading_dims(packing) &&
                                            length > wanted->dims[dim] && length % multiple == 0);
    }
    if (fits)
        return 0;
    shape_text(actual, has);
    shape_text((struct shape){wanted->ndim, wanted->dims}, wants);
    if (multiple > 0)
        return misfit(err,
                      "its shape is %s, but the name map needs %s, or rows padded to a "
                      "multiple of %lu",
                      has, wants, multiple);
    return misfit(err, "its shape is %s, but the name map needs %s", has, wants);
}

static const struct expr *take_block(const struct map_packing *packing, const struct expr *tensor,
                                     uint64_t block, struct arena *arena, struct error *err)
{
    const struct shape shape = tensor->type.shape;
    const uint32_t leading = leading_dims(packing);
    uint64_t indices[PATTERN_INDICES_MAX];

    if (packing->side->stacked_in_rows) {
        uint64_t rows = shape.dims[0] / packing->block_count;

        return expr_range(tensor, 0, (struct interval){block * rows, (block + 1) * rows}, arena,
                          err);
    }
    packing_indices_of(packing, block, indices);
    for (uint32_t dim = 0; dim < leading; dim++) {
        uint64_t index = indices[packing->stacked[dim]];

        tensor = expr_range(tensor, dim, (struct interval){index, index + 1}, arena, err);
    }
    return expr_reshape(tensor, (struct shape){shape.ndim - leading, shape.dims + leading}, arena,
                        err);
}

static int split_block(const struct map_packing *packing, const struct expr *block,
                       uint64_t *lengths, struct arena *arena, const struct expr **parts,
                       struct error *err)
{
    const uint32_t axis = packing->rule->axis;
    struct interval share = {0, 0};

    *parts = block;
    if (packing->part_count == 1)
        return 0;
    if (block->type.shape.ndim == 0 ||
        (!packing->rule->shape && block->type.shape.dims[axis] % packing->part_count != 0))
        return misfit(err, "%zu equal parts would leave rows over", packing->part_count);
    for (size_t i = 0; i < packing->part_count; i++) {
        if (!packing->rule->shape)
            lengths[i] = block->type.shape.dims[axis] / packing->part_count;
        if (lengths[i] % packing->groups != 0)
            return misfit(err, "%lu groups would leave rows over of a part of %lu", packing->groups,
                          lengths[i]);
    }
    for (size_t i = 0; i < packing->part_count; i++) {
        share = (struct interval){share.end, share.end + lengths[i] / packing->groups};
        parts[i] = expr_stride(block, axis, packing->groups, share, arena, err);
        if (!parts[i])
            return -1;
    }
    return 0;
}

int packing_take_apart(const struct map_packing *packing, const struct expr *tensor,
                       const struct formula_scope *scope, struct arena *arena,
                       const struct expr **parts, struct error *err)
{
    const struct map_side *side = packing->side;
    const struct shape shape = tensor->type.shape;
    struct wanted_shape wanted;

    if (check_shape(packing, shape, scope, &wanted, err) < 0)
        return -1;
    if (side->stacked_in_rows && (shape.ndim == 0 || shape.dims[0] % packing->block_count != 0))
        return misfit(err, "a stack of %lu would leave rows over", packing->block_count);
    for (uint64_t i = 0; i < packing->block_count; i++) {
        const struct expr *block = take_block(packing, tensor, i, arena, err);

        if (side->transposed)
            block = expr_transpose(block, arena, err);
        if (side->padded)
            block = expr_range(block, 0, (struct interval){0, wanted.dims[leading_dims(packing)]},
                               arena, err);
        if (!block || split_block(packing, block, wanted.lengths, arena,
                                  parts + i * packing->part_count, err) < 0)
            return -1;
    }
    return 0;
}

/* Joins each `count` blocks along a new first dimension, and moves the results to the front. */
static int stack_dimension(const struct expr **blocks, uint64_t total, uint64_t count,
                           struct arena *arena, struct error *err)
{
    for (uint64_t i = 0; i < total; i++) {
        const struct shape shape = blocks[i]->type.shape;
        uint64_t dims[LIMIT_DIMS] = {1};

        if (shape.ndim == LIMIT_DIMS)
            return misfit(err, "it would have more than %d dimensions", LIMIT_DIMS);
        for (uint32_t dim = 0; dim < shape.ndim; dim++)
            dims[dim + 1] = shape.dims[dim];
        blocks[i] = expr_reshape(blocks[i], (struct shape){shape.ndim + 1, dims}, arena, err);
        if (!blocks[i])
            return -1;
    }
    for (uint64_t i = 0; i < total / count; i++) {
        blocks[i] = expr_concat(blocks + i * count, count, 0, arena, err);
        if (!blocks[i])
            return -1;
    }
    return 0;
}

const struct expr *packing_put_together(const struct map_packing *packing,
                                        const struct expr **parts, struct arena *arena,
                                        struct error *err)
{
    const size_t count = packing->part_count;
    uint64_t total = packing->block_count;

    for (uint64_t i = 0; i < total; i++) {
        if (count > 1)
            parts[i] = expr_interleave(parts + i * count, count, packing->rule->axis,
                                       packing->groups, arena, err);
        if (packing->side->transposed)
            parts[i] = expr_transpose(parts[i], arena, err);
        if (!parts[i])
            return NULL;
        if (!shape_equal(parts[i]->type.shape, parts[0]->type.shape)) {
            error_record(err, CODE_CONFIG_MISMATCH, "the tensors of its stack differ in shape");
            return NULL;
        }
    }
    if (packing->side->stacked_in_rows)
        return expr_concat(parts, total, 0, arena, err);
    for (uint32_t i = packing->stacked_count; i-- > 0; total /= packing->counts[i]) {
        if (stack_dimension(parts, total, packing->counts[i], arena, err) < 0)
            return NULL;
    }
    return parts[0];
}

const char *packing_order(const struct map_packing *packing, const struct expr *const *parts)
{
    const bool transposed = packing->side->transposed;
    const uint32_t axis = packing->rule->axis;
    bool equal = true;

    if (packing->part_count == 1)
        return transposed ? "transposed" : NULL;
    for (size_t i = 0; i < packing->part_count; i++)
        equal &= axis < parts[i]->type.shape.ndim &&
                 shape_equal(parts[i]->type.shape, parts[0]->type.shape);
    if (packing->groups == 1 && equal && packing->part_count == 2)
        return transposed ? "halves, transposed" : "halves";
    if (packing->groups == 1)
        return transposed ? "end to end, transposed" : "end to end";
    if (equal && parts[0]->type.shape.dims[axis] == packing->groups)
        return transposed ? "alternating, transposed" : "alternating";
    return transposed ? "grouped, transposed" : "grouped";
}
