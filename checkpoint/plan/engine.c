#include "checkpoint/plan/engine.h"

#include "base/mem.h"
#include "checkpoint/plan/compare.h"
#include "engines/engine.h"
#include "layouts/layout.h"

static void describe_source(const struct recipe *recipe, size_t index, struct engine_source *out)
{
    const struct tensor *stored = &recipe->chosen[index]->tensor;
    struct layout_parts parts;

    *out = (struct engine_source){.tensor = *stored, .stored_name = stored->name};
    out->tensor.name = recipe->renaming.names[index];
    if (recipe->model->layout && layout_parts(recipe->model->layout, stored->name, &parts)) {
        out->parts = parts.lengths;
        out->part_count = parts.count;
        out->parts_axis = parts.dim;
    }
}

static int same_values(void *context, size_t a, size_t b, bool *same, struct error *err)
{
    const struct recipe *recipe = context;

    return compare_tensors(recipe, recipe->chosen[a], recipe, recipe->chosen[b], same, err);
}

static int make_plan(const struct recipe *recipe, struct share *share, struct engine_plan *plan,
                     struct error *err)
{
    const struct view_spec *spec = &recipe->spec;
    struct engine_source *sources = mem_alloc(recipe->chosen_count, sizeof *sources, err);
    struct engine_request request = {
        .config = {recipe->config.data, recipe->config.size},
        .tp = spec->tp,
        .pp = spec->pp,
        .rank = (uint64_t)share->rank,
        .cast = spec->dtype,
        .list_missing = spec->subject == VIEW_PLAN,
        .sources = sources,
        .source_count = recipe->chosen_count,
        .same_values = same_values,
        .context = (void *)recipe,
    };
    int rc = -1;

    if (sources && engine_from_name(spec->engine, &request.engine, err) == 0) {
        for (size_t i = 0; i < recipe->chosen_count; i++)
            describe_source(recipe, i, &sources[i]);
        rc = engine_plan(&request, &share->arena, plan, err);
    }
    free(sources);
    return rc;
}

static int add_tensor(const struct recipe *recipe, const struct engine_tensor *planned,
                      struct share *share, struct error *err)
{
    struct output_part *parts = arena_alloc(&share->arena, planned->part_count, sizeof *parts, err);

    if (!parts)
        return -1;
    for (size_t i = 0; i < planned->part_count; i++) {
        const struct model_tensor *source = recipe->chosen[planned->parts[i].source];

        if (output_part_init(recipe->model, source, &planned->parts[i].selection, share->rank,
                             &share->arena, &parts[i], err) < 0)
            return -1;
        parts[i].unsettled = source->differs && !recipe_settles(recipe, source->tensor.name);
    }
    share->outputs[share->count++] = (struct output){
        .tensor = planned->tensor,
        .parts = parts,
        .part_count = planned->part_count,
        .rounds = planned->rounds,
        .constant = planned->constant,
    };
    return 0;
}

int engine_share_fill(const struct recipe *recipe, struct share *share, struct error *err)
{
    struct share_dropped *dropped = NULL;
    struct engine_plan plan;

    if (make_plan(recipe, share, &plan, err) < 0)
        return -1;
    share->outputs = arena_alloc(&share->arena, plan.tensor_count, sizeof *share->outputs, err);
    dropped = arena_alloc(&share->arena, plan.dropped_count, sizeof *dropped, err);
    if (!share->outputs || !dropped)
        return -1;
    for (size_t i = 0; i < plan.tensor_count; i++) {
        if (add_tensor(recipe, &plan.tensors[i], share, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < plan.dropped_count; i++) {
        dropped[i].name = recipe->chosen[plan.dropped[i].source]->tensor.name;
        dropped[i].reason = plan.dropped[i].reason;
    }
    share->for_torch = true;
    share->file_name = plan.file_name;
    share->dropped = dropped;
    share->dropped_count = plan.dropped_count;
    share->missing = plan.missing;
    share->missing_count = plan.missing_count;
    return 0;
}
