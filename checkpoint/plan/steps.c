#include "checkpoint/plan/steps.h"

#include <string.h>

#include "base/mem.h"
#include "layouts/source.h"

int step_each(const struct view_inputs *inputs, struct tensor_set *set, step_change *change,
              struct error *err)
{
    struct named_expr *tensors = mem_alloc(set->count, sizeof *tensors, err);
    size_t count = 0;
    int rc = tensors ? 0 : -1;

    for (size_t i = 0; rc == 0 && i < set->count; i++) {
        tensors[count] = set->tensors[i];
        rc = change(inputs, set, &tensors[count], err);
        count += tensors[count].expr != NULL;
    }
    if (rc == 0)
        named_expr_sort(tensors, count);
    /* The set lives on in the cache, so it keeps no room for what a step drops or leaves alone. */
    if (rc == 0 && (count < set->count ||
                    (count > 0 && memcmp(tensors, set->tensors, count * sizeof *tensors) != 0))) {
        set->tensors = arena_copy(&set->arena, tensors, count * sizeof *tensors, err);
        set->count = count;
        rc = set->tensors ? 0 : -1;
    }
    mem_free(tensors);
    return rc;
}

int step_replace(struct named_expr *tensor, const struct expr *expr, struct error *err)
{
    if (!expr)
        return error_wrap(err, "tensor \"%s\"", tensor->name);
    tensor->expr = expr;
    return 0;
}

static int filter_one(const struct view_inputs *inputs, struct tensor_set *set,
                      struct named_expr *tensor, struct error *err)
{
    (void)set, (void)err;
    if (!inputs_admits(inputs, tensor->name))
        tensor->expr = NULL;
    return 0;
}

int step_filter(const struct view_inputs *inputs, struct tensor_set *set, struct error *err)
{
    const struct view_request *request = &inputs->request;

    return request->include.count || request->exclude.count
               ? step_each(inputs, set, filter_one, err)
               : 0;
}

int step_rename(const struct view_inputs *inputs, struct tensor_set *set, struct error *err)
{
    if (!inputs->name_map)
        return 0;

    const char **names = arena_alloc(&set->arena, set->count, sizeof *names, err);
    struct named_expr *tensors = arena_alloc(&set->arena, set->count, sizeof *tensors, err);
    struct renaming renaming;

    if (!names || !tensors)
        return -1;
    for (size_t i = 0; i < set->count; i++)
        names[i] = set->tensors[i].name;
    if (name_map_apply(inputs->name_map, names, set->count, set->stored_names, &set->arena,
                       &renaming, err) < 0)
        return -1;
    for (size_t i = 0; i < set->count; i++)
        tensors[i] = (struct named_expr){renaming.names[i], set->tensors[i].expr};
    named_expr_sort(tensors, set->count);
    set->tensors = tensors;
    set->unused_rules = renaming.unused;
    set->unused_rule_count = renaming.unused_count;
    return 0;
}

static bool is_array(const struct tensor *tensor)
{
    return tensor->dtype != DTYPE_STR && !tensor_is_opaque(tensor);
}

static int take_own_share(const struct view_inputs *inputs, struct tensor_set *set,
                          struct named_expr *tensor, struct error *err)
{
    struct leaf leaf = *leaf_first(tensor->expr);
    const struct tensor *whole = &leaf.source->tensor;
    struct model_share share, *own;
    const struct expr *expr;

    if (model_share(leaf.model, leaf.source, (uint32_t)set->rank, &set->arena, &share, err) < 0)
        return -1;
    if (!share.held) {
        tensor->expr = NULL;
        return 0;
    }
    own = arena_copy(&set->arena, &share, sizeof share, err);
    if (!own)
        return -1;
    if (layout_renames(leaf.model->layout))
        tensor->name = own->tensor.name;
    leaf.unsettled = (own->ambiguous || (!own->piece.file && leaf.source->differs)) &&
                     !inputs_settles(inputs, whole->name);
    if (own->piece.file) {
        leaf.piece = own->piece;
        leaf.place = &own->selection;
        return step_replace(tensor, leaf_expr(leaf, &own->tensor, &set->arena, err), err);
    }
    expr = leaf_expr(leaf, whole, &set->arena, err);
    if (is_array(whole))
        expr = expr_select(expr, own->selection, &set->arena, err);
    return step_replace(tensor, expr, err);
}

int step_source_layout(const struct view_inputs *inputs, struct tensor_set *set, struct error *err)
{
    if (!inputs->source_layout)
        return 0;
    if (step_each(inputs, set, take_own_share, err) < 0)
        return -1;
    /* A stage that numbers its own layers stored other names, and the name map applies to those. */
    return layout_renames(inputs->model->layout) ? step_rename(inputs, set, err) : 0;
}

/* The share lives in `scratch`, since the expression keeps a copy of its selection. */
static int cut_share(const struct view_inputs *inputs, struct tensor_set *set,
                     struct named_expr *tensor, struct arena *scratch, struct error *err)
{
    const struct tensor *type = &tensor->expr->type;
    struct shape shape = tensor_is_opaque(type) ? (struct shape){0} : type->shape;
    const struct tensor *weight;
    struct layout_share share;

    if (inputs_weight_of(inputs, tensor, scratch, &weight, err) < 0 ||
        layout_share(inputs->layout, (uint32_t)set->rank, tensor->name, shape, weight, scratch,
                     &share, err) < 0)
        return -1;
    if (!share.held) {
        tensor->expr = NULL;
        return 0;
    }
    if (share.name != tensor->name && !(share.name = arena_strdup(&set->arena, share.name, err)))
        return -1;
    tensor->name = share.name;
    if (!is_array(type))
        return 0;
    return step_replace(tensor, expr_select(tensor->expr, share.selection, &set->arena, err), err);
}

static int take_share(const struct view_inputs *inputs, struct tensor_set *set,
                      struct named_expr *tensor, struct error *err)
{
    struct arena scratch = {0};
    int rc = cut_share(inputs, set, tensor, &scratch, err);

    arena_release(&scratch);
    return rc;
}

int step_layout(const struct view_inputs *inputs, struct tensor_set *set, struct error *err)
{
    return inputs->layout ? step_each(inputs, set, take_share, err) : 0;
}

static int choose_copy(const struct view_inputs *inputs, struct tensor_set *set,
                       struct named_expr *tensor, struct error *err)
{
    (void)inputs;
    return step_replace(tensor, leaf_choose_copy(tensor->expr, set->rank, &set->arena, err), err);
}

int step_choose_copies(const struct view_inputs *inputs, struct tensor_set *set, struct error *err)
{
    return step_each(inputs, set, choose_copy, err);
}

/* The whole tensor decides, so that a share of one element is cast like the other shares. An
 * empty share of a fused tensor has no part left to ask. */
static bool has_many_elements(const struct expr *expr)
{
    const struct leaf *leaf = leaf_first(expr);
    const struct tensor *whole = &expr->type;
    uint64_t count = 0;

    if (expr_part_count(expr) != 1)
        return true;
    if (leaf->source && leaf->source->tensor.dtype == whole->dtype)
        whole = &leaf->source->tensor;
    return shape_elements(whole->shape, &count) && count > 1;
}

static int cast_one(const struct view_inputs *inputs, struct tensor_set *set,
                    struct named_expr *tensor, struct error *err)
{
    const struct expr *expr = tensor->expr;
    enum dtype dtype = inputs->request.dtype;

    if (expr->type.dtype == dtype || !dtype_is_castable(expr->type.dtype) ||
        tensor_is_opaque(&expr->type) || !has_many_elements(expr) ||
        tensor_set_role(set, tensor).kind != ROLE_WEIGHT)
        return 0;
    return step_replace(tensor, expr_cast(expr, dtype, &set->arena, err), err);
}

int step_cast(const struct view_inputs *inputs, struct tensor_set *set, struct error *err)
{
    const struct view_request *request = &inputs->request;

    return request->dtype && !request->engine ? step_each(inputs, set, cast_one, err) : 0;
}
