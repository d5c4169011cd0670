#include "layouts/mesh.h"

struct holding holding_everywhere(void)
{
    static const struct stage_split uncut = {.stage = EVERY_STAGE};

    return (struct holding){.count = 1, .stages = &uncut};
}

int holding_recut(struct holding *holding, struct split_rule cut, struct arena *arena,
                  struct error *err)
{
    struct stage_split *stages = arena_alloc(arena, holding->count, sizeof *stages, err);

    if (!stages)
        return -1;
    for (size_t i = 0; i < holding->count; i++)
        stages[i] = (struct stage_split){holding->stages[i].stage, cut};
    holding->stages = stages;
    return 0;
}

size_t holding_find(const struct holding *holding, const struct layout *layout, uint32_t rank)
{
    size_t low = 0, high = holding->count;
    uint32_t stage;

    if (holding->stages[0].stage == EVERY_STAGE)
        return 0;
    stage = rank / layout->stage_size;
    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (holding->stages[middle].stage < stage)
            low = middle + 1;
        else
            high = middle;
    }
    return low < holding->count && holding->stages[low].stage == stage ? low : holding->count;
}

uint32_t mesh_place_of(const struct layout *layout, uint32_t rank)
{
    return layout->stage_size > 0 ? rank % layout->stage_size : 0;
}

static bool cut_alike(struct split_rule a, struct split_rule b)
{
    return a.dims == b.dims || split_rule_same_slices(a, b);
}

int holding_fit(const struct holding *holding, struct shape whole, struct arena *arena,
                struct fitted_holding *out, struct error *err)
{
    struct fitted_split *cuts = arena_alloc(arena, holding->count, sizeof *cuts, err);
    uint32_t *first_slice = arena_alloc(arena, holding->count, sizeof *first_slice, err);
    uint32_t slice_count = 0;

    if (!cuts || !first_slice)
        return -1;
    for (size_t i = 0; i < holding->count; i++) {
        size_t twin = 0;

        if (split_rule_fit(holding->stages[i].cut, whole, &cuts[i], err) < 0)
            return -1;
        while (twin < i && !cut_alike(cuts[twin].cut, cuts[i].cut))
            twin++;
        first_slice[i] = twin < i ? first_slice[twin] : slice_count;
        slice_count += twin < i ? 0 : cuts[i].slice_count;
    }
    *out = (struct fitted_holding){cuts, first_slice, slice_count};
    return 0;
}

int mesh_share(const struct layout *layout, uint32_t rank, const struct layout_subject *subject,
               struct arena *arena, struct layout_share *out, struct error *err)
{
    struct holding holding;
    struct fitted_split fitted;
    size_t index;

    if (layout->ops->resolve(layout, subject, arena, &holding, err) < 0)
        return -1;
    index = holding_find(&holding, layout, rank);
    out->held = index < holding.count;
    if (!out->held)
        return 0;
    if (split_rule_fit(holding.stages[index].cut, subject->shape, &fitted, err) < 0)
        return -1;
    return split_rule_select(&fitted, mesh_place_of(layout, rank), arena, &out->selection, err);
}

int mesh_groups(const struct layout *layout, const struct layout_subject *subject, uint32_t ranks,
                uint32_t *groups, struct arena *arena, struct error *err)
{
    const uint32_t stage_size = layout->stage_size > 0 ? layout->stage_size : ranks;
    struct fitted_holding fitted;
    struct holding holding;
    uint32_t *after_first; /* For each slice, its lowest holder plus one. */

    if (layout->ops->resolve(layout, subject, arena, &holding, err) < 0 ||
        holding_fit(&holding, subject->shape, arena, &fitted, err) < 0)
        return -1;
    after_first = arena_alloc(arena, fitted.slice_count, sizeof *after_first, err);
    if (!after_first)
        return -1;
    for (uint32_t rank = 0; rank < ranks;) {
        size_t index = holding_find(&holding, layout, rank);

        for (uint32_t place = 0; place < stage_size && rank < ranks; place++, rank++) {
            uint32_t slice;

            groups[rank] = LAYOUT_NOT_HELD;
            if (index == holding.count)
                continue;
            slice = fitted.first_slice[index] + split_rule_slice(&fitted.cuts[index], place);
            if (after_first[slice] == 0)
                after_first[slice] = rank + 1;
            groups[rank] = after_first[slice] - 1;
        }
    }
    return 0;
}

int mesh_resolve_whole(const struct layout *layout, const struct layout_subject *subject,
                       struct arena *arena, struct holding *out, struct error *err)
{
    (void)layout, (void)subject, (void)arena, (void)err;
    *out = holding_everywhere();
    return 0;
}
