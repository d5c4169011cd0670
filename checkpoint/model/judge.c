#include "checkpoint/model/judge.h"

static int judge_name_map(const struct model *model, const struct name_map *map,
                          struct arena *scratch, struct error *refusal, struct error *err)
{
    bool matches = name_map_rule_count(map) == 0 || model->tensor_count == 0;

    for (size_t i = 0; !matches && i < model->tensor_count; i++)
        if (name_map_matches(map, model->tensors[i].tensor.name, model_role_lookup(model), scratch,
                             &matches, err) < 0)
            return -1;
    if (!matches)
        error_record(refusal, CODE_IMPOSSIBLE,
                     "no key of the name map matches any tensor; a key must match a whole stored "
                     "name such as '%.300s', and only * is special. Correct the map, or leave out "
                     "name_map=",
                     model->tensors[0].tensor.name);
    return 0;
}

static struct layout_tensor *list_tensors(const struct model *model, const struct name_map *map,
                                          struct arena *scratch, struct error *err)
{
    struct layout_tensor *tensors = arena_alloc(scratch, model->tensor_count, sizeof *tensors, err);

    for (size_t i = 0; tensors && i < model->tensor_count; i++) {
        const struct model_tensor *weight = model_weight_of(model, &model->tensors[i]);
        struct tensor *tensor = &tensors[i].tensor;

        *tensor = model->tensors[i].tensor;
        tensors[i].weight = weight ? &tensors[weight - model->tensors].tensor : NULL;
        if (map && name_map_rename(map, tensor->name, model_role_lookup(model), scratch,
                                   &tensor->name, err) < 0)
            return NULL;
    }
    return tensors;
}

int model_judge(const struct model *model, const struct name_map *map, const struct layout *layout,
                struct arena *arena, struct layout_verdict *out, struct error *err)
{
    struct arena scratch = {0};
    int rc = 0;

    *out = (struct layout_verdict){0};
    if (layout) {
        const struct layout_tensor *tensors = list_tensors(model, map, &scratch, err);

        rc = tensors ? layout_judge(layout, tensors, model->tensor_count, arena, out, err) : -1;
    }
    /* The map comes last, so that its refusal stands: it would be the cause of the layout's. */
    if (rc == 0 && map)
        rc = judge_name_map(model, map, &scratch, &out->refusal, err);
    arena_release(&scratch);
    return rc;
}

int model_check_source(const struct model *model, struct error *err)
{
    struct layout_verdict verdict;
    struct arena arena = {0};
    int rc = 0;

    if (model->rank_count == 1)
        return 0;
    rc = model_judge(model, NULL, model->layout, &arena, &verdict, err);
    if (rc == 0 && verdict.refusal.code != CODE_NONE)
        rc = error_set_code(err, CODE_LAYOUT_MISMATCH, "%s", verdict.refusal.message);
    arena_release(&arena);
    return rc;
}
