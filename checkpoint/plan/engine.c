/* The step that gives an engine's built-in plan a set's tensors, and takes back the rank's. */
#include "engines/engine.h"

#include "base/mem.h"
#include "checkpoint/plan/compare.h"
#include "checkpoint/plan/steps.h"
#include "layouts/layout.h"

static struct engine_source describe_source(const struct named_expr *tensor)
{
    const struct leaf *leaf = leaf_first(tensor->expr);
    struct engine_source source = {
        .tensor = named_expr_tensor(tensor),
        .expr = tensor->expr,
        .stored_name = leaf->source->tensor.name,
    };
    struct layout_parts parts;

    /* The parts describe the stored tensor, and not what a name map has made of its rows. */
    if (tensor->expr->op == EXPR_STORED &&
        layout_parts(leaf->model->layout, source.stored_name, &parts)) {
        source.parts = parts.lengths;
        source.part_count = parts.count;
        source.parts_axis = parts.dim;
    }
    return source;
}

struct engine_step {
    const struct view_inputs *inputs;
    const struct named_expr *tensors;
};

static const struct model_tensor *stored_tensor(const struct engine_step *step, size_t index)
{
    return leaf_first(step->tensors[index].expr)->source;
}

static int same_values(void *context, size_t a, size_t b, bool *same, struct error *err)
{
    const struct engine_step *step = context;

    if (step->tensors[a].expr->op != EXPR_STORED || step->tensors[b].expr->op != EXPR_STORED)
        return compare_computed(step->inputs, &step->tensors[a], &step->tensors[b], same, err);
    return compare_tensors(step->inputs, stored_tensor(step, a), step->inputs,
                           stored_tensor(step, b), same, err);
}

static int make_plan(struct engine_step *step, struct bytes config, struct tensor_set *set,
                     struct engine_plan *plan, struct error *err)
{
    const struct view_request *request = &step->inputs->request;
    struct engine_source *sources = mem_alloc(set->count, sizeof *sources, err);
    struct engine_request wanted = {
        .config = config,
        .tp = request->tp,
        .pp = request->pp,
        .rank = (uint64_t)set->rank,
        .cast = request->dtype,
        .list_missing = request->subject == VIEW_PLAN,
        .sources = sources,
        .source_count = set->count,
        .same_values = same_values,
        .context = step,
    };
    int rc = -1;

    if (sources && engine_from_name(request->engine, &wanted.engine, err) == 0) {
        for (size_t i = 0; i < set->count; i++)
            sources[i] = describe_source(&set->tensors[i]);
        rc = engine_plan(&wanted, &set->arena, plan, err);
    }
    mem_free(sources);
    return rc;
}

int step_engine(const struct view_inputs *inputs, struct tensor_set *set, struct error *err)
{
    struct engine_step step = {inputs, set->tensors};
    struct tensor_set_dropped *dropped = NULL;
    struct buffer config = {0};
    struct engine_plan plan;

    if (!inputs->request.engine)
        return 0;
    if (inputs_read_config(inputs, "engine=", &config, err) == 0 &&
        make_plan(&step, (struct bytes){config.data, config.size}, set, &plan, err) == 0)
        dropped = arena_alloc(&set->arena, plan.dropped_count, sizeof *dropped, err);
    buffer_release(&config);
    if (!dropped)
        return -1;
    for (size_t i = 0; i < plan.dropped_count; i++) {
        dropped[i].name = stored_tensor(&step, plan.dropped[i].source)->tensor.name;
        dropped[i].reason = plan.dropped[i].reason;
    }
    set->tensors = plan.tensors;
    set->count = plan.tensor_count;
    set->for_torch = true;
    set->file_name = plan.file_name;
    set->dropped = dropped;
    set->dropped_count = plan.dropped_count;
    set->missing = plan.missing;
    set->missing_count = plan.missing_count;
    return 0;
}
