/* Which entries of a strategy govern a tensor, and how they apply to it. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"
#include "layouts/mindspore/strategy_model.h"

struct entries {
    const struct strategy_entry *first;
    size_t count;
};

bool strategy_is_accumulator(const char *name)
{
    return text_starts_with(name, "accu_grads.");
}

static struct entries find_entries(const struct strategy *s, const char *name)
{
    size_t first = 0, count = 1;

    if (!name || !table_get_text(&s->by_name, name, &first))
        return (struct entries){0};
    while (first + count < s->entry_count && strcmp(s->entries[first + count].name, name) == 0)
        count++;
    return (struct entries){&s->entries[first], count};
}

/* The whole shape that the JSON form records; no dimensions if it records none of use. */
static int recorded_shape(const struct strategy_entry *entry, struct numbers nesting,
                          struct arena *arena, struct shape *out, struct error *err)
{
    size_t ndim = nesting.count > 0 ? nesting.count : entry->shape.count, next = 0;
    uint64_t *dims;

    *out = (struct shape){0};
    if (entry->shape.count == 0 || entry->shape.count != entry->tensor_map.count ||
        entry->split_rows.count > 0)
        return 0;
    dims = arena_alloc(arena, ndim, sizeof *dims, err);
    if (!dims)
        return -1;
    for (size_t i = 0; i < ndim; i++) {
        dims[i] = 1;
        for (int64_t left = nesting.count > 0 ? nesting.values[i] : 1; left > 0; left--)
            if (!checked_mul(dims[i], (uint64_t)entry->shape.values[next++], &dims[i]))
                dims[i] = UINT64_MAX;
    }
    *out = (struct shape){(uint32_t)ndim, dims};
    return 0;
}

/* Whether a piece has as many elements as the strategy records for the whole tensor. */
static bool is_saved_whole(const struct strategy_entry *entry, struct shape piece)
{
    struct shape recorded = {(uint32_t)entry->shape.count, (const uint64_t *)entry->shape.values};
    uint64_t whole, held;

    return entry->shape.count > 0 && entry->shape.count == entry->tensor_map.count &&
           entry->split_rows.count == 0 && shape_elements(recorded, &whole) &&
           shape_elements(piece, &held) && whole == held && held > 0;
}

struct request {
    struct shape shape;
    bool is_piece, optimized;
};

static int cut_entry(const struct strategy_entry *entry, struct request request,
                     struct arena *arena, struct split_rule *cut, struct shape *recorded,
                     struct error *err)
{
    struct numbers nesting;

    *cut = entry->cut;
    if (strategy_entry_nest(entry, request.shape, request.is_piece, request.optimized, arena,
                            &nesting, err) < 0)
        return -1;
    if ((nesting.count != entry->nesting.count || !request.optimized) &&
        strategy_entry_split(entry, nesting, request.optimized, arena, cut, err) < 0)
        return -1;
    return recorded ? recorded_shape(entry, nesting, arena, recorded, err) : 0;
}

/* Once the lowest stage's piece has told the whole shape, the other stages go by that. */
static int cut_entries(struct entries entries, struct request request, struct arena *arena,
                       struct holding *out, struct error *err)
{
    struct stage_split *stages = arena_alloc(arena, entries.count, sizeof *stages, err);
    bool whole = request.is_piece && is_saved_whole(entries.first, request.shape);

    if (!stages)
        return -1;
    *out = (struct holding){.count = entries.count, .stages = stages, .strays_are_copies = true};
    request.is_piece = request.is_piece && !whole;
    for (size_t i = 0; i < entries.count; i++) {
        bool records = i == 0 && request.shape.ndim > 0 && (request.is_piece || whole);

        stages[i].stage = entries.first[i].stage;
        if (cut_entry(&entries.first[i], request, arena, &stages[i].cut,
                      records ? &out->recorded : NULL, err) < 0)
            return -1;
        if (out->recorded.ndim > 0)
            request = (struct request){out->recorded, false, request.optimized};
    }
    out->saved_whole = whole && split_rule_splits(stages[0].cut);
    for (size_t i = 0; out->saved_whole && i < entries.count; i++)
        stages[i].cut = (struct split_rule){0};
    return 0;
}

/* Whole on the stages of the entries. */
static int hold_whole(struct entries entries, struct arena *arena, struct holding *out,
                      struct error *err)
{
    struct stage_split *stages = arena_alloc(arena, entries.count, sizeof *stages, err);

    if (!stages)
        return -1;
    for (size_t i = 0; i < entries.count; i++)
        stages[i].stage = entries.first[i].stage;
    *out = (struct holding){.count = entries.count, .stages = stages};
    return 0;
}

static int resolve(const struct layout *layout, const struct layout_subject *subject,
                   struct arena *arena, struct holding *out, struct error *err)
{
    const struct state_link *link = &subject->link;
    struct entries entries = find_entries(layout->strategy, subject->name);
    /* An accumulator's entry copies its weight's optimizer sharding, but its data seldom has it. */
    bool optimized =
        link->observed ? link->cut != STATE_UNOPTIMIZED : !strategy_is_accumulator(subject->name);
    struct request request = {subject->shape, subject->is_piece, optimized};
    bool is_cut = link->cut == STATE_AS_WEIGHT || link->cut == STATE_UNOPTIMIZED;

    if (entries.count > 0)
        return cut_entries(entries, request, arena, out, err);
    *out = holding_everywhere();
    entries = find_entries(layout->strategy, link->weight);
    if (entries.count == 0 || (subject->is_piece && (!is_cut || subject->shape.ndim == 0)))
        return 0;
    /* The first reading recorded no shapes for counters and placeholders that are named like
     * state, and put them on every stage. */
    if (layout->job_state.first_reading && !subject->is_piece && has_one_element(subject->shape))
        return 0;
    return is_cut ? cut_entries(entries, request, arena, out, err)
                  : hold_whole(entries, arena, out, err);
}

/* Whether `piece` is like `parameter` but for having `times` its rows. Under a manual split two
 * ranks' pieces differ, and any share's rows will do. */
static bool is_like(const struct dim_split *rows, struct shape piece, struct shape parameter,
                    uint32_t times)
{
    bool same_rows = false;

    if (piece.ndim == 0 || piece.ndim != parameter.ndim)
        return piece.ndim == parameter.ndim;
    if (memcmp(piece.dims + 1, parameter.dims + 1, (piece.ndim - 1) * sizeof *piece.dims) != 0)
        return false;
    for (size_t i = 0; i < rows->manual.count; i++)
        same_rows =
            same_rows || piece.dims[0] == rows->manual.values[i] / rows->subshare_count * times;
    return same_rows || (piece.dims[0] % times == 0 && piece.dims[0] / times == parameter.dims[0]);
}

static enum state_cut observe(const struct layout *layout, const struct tensor *piece,
                              const struct tensor *weight)
{
    const struct strategy *s = layout->strategy;
    struct entries own = find_entries(s, piece->name);
    struct entries entries = own.count > 0 || !weight ? own : find_entries(s, weight->name);
    const struct dim_split *rows = entries.count > 0 ? entries.first->cut.dims : NULL;
    enum state_cut usual =
        strategy_is_accumulator(piece->name) ? STATE_UNOPTIMIZED : STATE_AS_WEIGHT;

    if (!weight || !rows || entries.first->cut.ndim == 0 ||
        (own.count > 0 && usual == STATE_AS_WEIGHT))
        return usual;
    if (is_like(rows, piece->shape, weight->shape, 1))
        return rows->subshare_count > 1 ? STATE_AS_WEIGHT : usual;
    if (own.count > 0 || is_like(rows, piece->shape, weight->shape, rows->subshare_count))
        return STATE_UNOPTIMIZED;
    return STATE_WHOLE;
}

static int fit(struct layout *layout, const struct layout_job *job, struct error *err)
{
    const struct strategy *s = layout->strategy;

    if (s->unsized && job->ranks % layout->stage_count != 0)
        return layout_mismatch(err,
                               "ranks=%" PRIu32 " does not divide among the strategy's %" PRIu32
                               " pipeline stages; correct it, or give every stage's strategy file",
                               job->ranks, layout->stage_count);
    if (s->unsized && job->ranks > 0)
        layout->stage_size = job->ranks / layout->stage_count;
    return 0;
}

const struct layout_ops strategy_ops = {
    .name = "mindspore",
    .share = mesh_share,
    .groups = mesh_groups,
    .place = mesh_place,
    .resolve = resolve,
    .fit = fit,
    .store = strategy_store,
    .observe = observe,
    .release = strategy_release,
};
