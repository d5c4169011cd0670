#include "checkpoint/plan/engine.h"

#include "base/mem.h"
#include "checkpoint/plan/compare.h"
#include "engines/engine.h"
#include "layouts/layout.h"

static void describe_source(const struct view_inputs *inputs, size_t index,
                            struct engine_source *out)
{
    const struct tensor *stored = &inputs->chosen[index]->tensor;
    struct layout_parts parts;

    *out = (struct engine_source){.tensor = *stored, .stored_name = stored->name};
    out->tensor.name = inputs->renaming.names[index];
    if (inputs->model->layout && layout_parts(inputs->model->layout, stored->name, &parts)) {
        out->parts = parts.lengths;
        out->part_count = parts.count;
        out->parts_axis = parts.dim;
    }
}

static int same_values(void *context, size_t a, size_t b, bool *same, struct error *err)
{
    const struct view_inputs *inputs = context;

    return compare_tensors(inputs, inputs->chosen[a], inputs, inputs->chosen[b], same, err);
}

static int make_plan(const struct view_inputs *inputs, struct tensor_set *set,
                     struct engine_plan *plan, struct error *err)
{
    const struct view_request *request = &inputs->request;
    struct engine_source *sources = mem_alloc(inputs->chosen_count, sizeof *sources, err);
    struct engine_request wanted = {
        .config = {inputs->config.data, inputs->config.size},
        .tp = request->tp,
        .pp = request->pp,
        .rank = (uint64_t)set->rank,
        .cast = request->dtype,
        .list_missing = request->subject == VIEW_PLAN,
        .sources = sources,
        .source_count = inputs->chosen_count,
        .same_values = same_values,
        .context = (void *)inputs,
    };
    int rc = -1;

    if (sources && engine_from_name(request->engine, &wanted.engine, err) == 0) {
        for (size_t i = 0; i < inputs->chosen_count; i++)
            describe_source(inputs, i, &sources[i]);
        rc = engine_plan(&wanted, &set->arena, plan, err);
    }
    free(sources);
    return rc;
}

static int add_tensor(const struct view_inputs *inputs, const struct engine_tensor *planned,
                      struct tensor_set *set, struct error *err)
{
    struct output_part *parts = arena_alloc(&set->arena, planned->part_count, sizeof *parts, err);

    if (!parts)
        return -1;
    for (size_t i = 0; i < planned->part_count; i++) {
        const struct model_tensor *source = inputs->chosen[planned->parts[i].source];

        if (output_part_init(inputs->model, source, &planned->parts[i].selection, set->rank,
                             &set->arena, &parts[i], err) < 0)
            return -1;
        parts[i].unsettled = source->differs && !inputs_settles(inputs, source->tensor.name);
    }
    set->outputs[set->count++] = (struct output){
        .tensor = planned->tensor,
        .parts = parts,
        .part_count = planned->part_count,
        .rounds = planned->rounds,
        .constant = planned->constant,
    };
    return 0;
}

int engine_step(const struct view_inputs *inputs, struct tensor_set *set, struct error *err)
{
    struct tensor_set_dropped *dropped = NULL;
    struct engine_plan plan;

    if (make_plan(inputs, set, &plan, err) < 0)
        return -1;
    set->outputs = arena_alloc(&set->arena, plan.tensor_count, sizeof *set->outputs, err);
    dropped = arena_alloc(&set->arena, plan.dropped_count, sizeof *dropped, err);
    if (!set->outputs || !dropped)
        return -1;
    for (size_t i = 0; i < plan.tensor_count; i++) {
        if (add_tensor(inputs, &plan.tensors[i], set, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < plan.dropped_count; i++) {
        dropped[i].name = inputs->chosen[plan.dropped[i].source]->tensor.name;
        dropped[i].reason = plan.dropped[i].reason;
    }
    set->for_torch = true;
    set->file_name = plan.file_name;
    set->dropped = dropped;
    set->dropped_count = plan.dropped_count;
    set->missing = plan.missing;
    set->missing_count = plan.missing_count;
    return 0;
}
