#include "checkpoint/plan/mapping.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/python_json.h"
#include "checkpoint/plan/steps.h"
#include "checkpoint/plan/switches.h"

static int load_config(const struct view_inputs *inputs, json_t **out, struct error *err)
{
    struct buffer text = {0};
    int rc;

    if (!inputs->map_rules->uses_config)
        return 0;
    rc = inputs_read_config(inputs, "the name map", &text, err);
    if (rc == 0 && python_json_parse((struct bytes){text.data, text.size}, out, err) < 0)
        rc = error_wrap(err, "config.json");
    buffer_release(&text);
    return rc;
}

static uint64_t rows_within(struct selection_axis axis, uint64_t start, uint64_t end)
{
    uint64_t rows = 0;

    for (size_t i = 0; i < axis.count; i++) {
        const uint64_t first = max_u64(axis.intervals[i].start, start);

        rows += max_u64(min_u64(axis.intervals[i].end, end), first) - first;
    }
    return rows;
}

/* In Megatron's own rank files, linear_fc1 is the rank's share of gate and then its share of up. A
 * source layout that takes it for one range of rows gives the right shape and mixes the two. */
static int check_megatron_join(const struct model *model, const struct model_tensor *tensor,
                               struct error *err)
{
    const struct shape shape = tensor->tensor.shape;

    if (shape.ndim < 2 || !strstr(tensor->tensor.name, "linear_fc1.weight"))
        return 0;
    for (size_t i = 0; i < tensor->slice_count; i++) {
        const struct model_file *file = model_slice_piece(model, tensor, i, RANK_NONE).file;
        const struct selection_axis axis = tensor->slices[i].selection.axes[shape.ndim - 2];
        const uint64_t rows = shape.dims[shape.ndim - 2];

        if (strstr(file->path, "mp_rank_") &&
            rows_within(axis, 0, rows / 2) != rows_within(axis, rows / 2, rows))
            return error_set(err, ERROR_IMPOSSIBLE,
                             "tensor \"%.300s\": %.300s has a share of gate and then one of up, "
                             "but the source layout joins it as plain rows; store a layout that "
                             "gives it \"parts\": [%lu, %lu], and name that with from=",
                             tensor->tensor.name, file->path, rows / 2, rows / 2);
    }
    return 0;
}

static int check_joins(const struct view_inputs *inputs, struct error *err)
{
    const struct map_rules *map = inputs->map_rules;
    const struct model *model = inputs->model;

    if (!map->settings || strcmp(map->settings, "megatron") != 0 || map->scope.reverse)
        return 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        if (inputs_admits(inputs, model->tensors[i].tensor.name) &&
            check_megatron_join(model, &model->tensors[i], err) < 0)
            return -1;
    }
    return 0;
}

/* With `whole`, the filters do not count and nothing is refused for one tensor's sake. */
static int run_map(const struct view_inputs *inputs, bool whole, const struct switches *switches,
                   struct arena *arena, struct map_result *out, struct error *err)
{
    const struct model *model = inputs->model;
    struct named_expr *tensors = arena_alloc(arena, model->tensor_count, sizeof *tensors, err);
    struct map_request request = {inputs->map_rules,
                                  .switches = switches->values,
                                  .tensors = tensors,
                                  .count = model->tensor_count,
                                  .excluded = inputs->request.exclude.patterns,
                                  .excluded_count = inputs->request.exclude.count,
                                  .lenient = whole};
    json_t *config = NULL;
    int rc;

    if (!tensors)
        return -1;
    for (size_t i = 0; i < model->tensor_count; i++) {
        tensors[i].name = model->tensors[i].tensor.name;
        if ((whole || inputs_admits(inputs, tensors[i].name)) &&
            !(tensors[i].expr = inputs_stored_expr(inputs, &model->tensors[i], arena, err)))
            return -1;
    }
    if (load_config(inputs, &config, err) < 0)
        return -1;
    request.config = config;
    rc = map_apply(&request, arena, out, err);
    json_decref(config);
    return rc;
}

/* The set outlives the request, so it keeps text and no JSON values. */
static int keep_switches(const struct switches *switches, struct tensor_set *set, struct error *err)
{
    json_t *all = json_object(), *value;
    struct buffer text = {0};
    const char *name;

    json_object_foreach (switches->values, name, value)
        json_put(
            &all, name,
            json_pack("{sOsO}", "value", value, "from", json_object_get(switches->origins, name)));
    if (json_append(&text, all, err) == 0)
        set->switches = arena_strdup(&set->arena, buffer_text(&text), err);
    json_decref(all);
    buffer_release(&text);
    return set->switches ? 0 : -1;
}

int step_map_rules(const struct view_inputs *inputs, struct tensor_set *set, struct error *err)
{
    struct switches switches = {0};
    struct named_expr *tensors = NULL;
    struct map_result result;

    if (!inputs->map_rules)
        return 0;
    if (check_joins(inputs, err) == 0 && switches_find(inputs, &switches, err) == 0 &&
        keep_switches(&switches, set, err) == 0 &&
        run_map(inputs, false, &switches, &set->arena, &result, err) == 0)
        tensors = arena_copy(&set->arena, result.tensors, result.count * sizeof *tensors, err);
    switches_release(&switches);
    if (!tensors)
        return -1;
    named_expr_sort(tensors, result.count);
    set->tensors = tensors;
    set->count = result.count;
    set->orders = result.orders;
    set->order_count = result.order_count;
    set->unused_rules = result.unused;
    /* A map that takes every weight has no mistyped rule that could go unnoticed. */
    set->unused_rule_count = inputs->map_rules->strict ? 0 : result.unused_count;
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct layout_tensor *)a)->tensor.name,
                  ((const struct layout_tensor *)b)->tensor.name);
}

static struct layout_tensor *find_mapped(const struct view_verdict *verdict, const char *name)
{
    const struct layout_tensor key = {.tensor.name = name};

    return bsearch(&key, verdict->mapped, verdict->mapped_count, sizeof key, compare_names);
}

static int keep_mapped(const struct map_result *result, struct view_verdict *verdict,
                       struct error *err)
{
    struct arena *arena = &verdict->arena;
    struct layout_tensor *mapped = arena_alloc(arena, result->count, sizeof *mapped, err);

    if (!mapped)
        return -1;
    for (size_t i = 0; i < result->count; i++) {
        struct tensor *tensor = &mapped[i].tensor;

        *tensor = named_expr_tensor(&result->tensors[i]);
        if (!(tensor->name = arena_strdup(arena, tensor->name, err)) ||
            shape_copy(tensor->shape, arena, &tensor->shape, err) < 0)
            return -1;
    }
    qsort(mapped, result->count, sizeof *mapped, compare_names);
    verdict->mapped = mapped;
    verdict->mapped_count = result->count;
    for (size_t i = 0; i < result->count; i++) {
        const struct layout_tensor *weight =
            result->weights[i] ? find_mapped(verdict, result->weights[i]) : NULL;

        if (weight)
            find_mapped(verdict, result->tensors[i].name)->weight = &weight->tensor;
    }
    return 0;
}

int mapping_judge(const struct view_inputs *inputs, struct view_verdict *verdict, struct error *err)
{
    struct switches switches = {0};
    struct arena scratch = {0};
    struct map_result result;
    int rc = -1;

    if (switches_find(inputs, &switches, err) == 0 &&
        run_map(inputs, true, &switches, &scratch, &result, err) == 0 &&
        keep_mapped(&result, verdict, err) == 0)
        rc = layout_judge(inputs->layout, verdict->mapped, verdict->mapped_count, &verdict->arena,
                          &verdict->found, err);
    switches_release(&switches);
    arena_release(&scratch);
    return rc;
}

const struct tensor *mapping_weight_of(const struct view_verdict *verdict, const char *name)
{
    const struct layout_tensor *found = find_mapped(verdict, name);

    return found ? found->weight : NULL;
}
