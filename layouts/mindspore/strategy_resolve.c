/* Which entries of a strategy govern a tensor, and how they apply to it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"
#include "layouts/mindspore/strategy_model.h"

#define ACCUMULATOR_PREFIX "accu_grads."

/* What MindSpore's optimizers put before a parameter's name to name state of the same shape. */
static const char *const state_prefixes[] = {
    ACCUMULATOR_PREFIX,
    "accum.",
    "accum_update.",
    "adam_m.",
    "adam_v.",
    "exp_avg.",
    "exp_avg_sq.",
    "lamb_m.",
    "lamb_v.",
    "linear.",
    "max_exp_avg_sq.",
    "mean_grad.",
    "mean_square.",
    "moment.",
    "moment1.",
    "moment2.",
    "moments.",
    "stat.",
    "vhat.",
    "ax.",
    "ax_.",
    "exp_inf.",
    "momentum_buf.",
    "prev.",
    "step_size.",
};

struct entries {
    const struct strategy_entry *first;
    size_t count;
};

bool strategy_is_accumulator(const char *name)
{
    return text_starts_with(name, ACCUMULATOR_PREFIX);
}

/* The name of the parameter that the tensor would accompany, or NULL. */
static const char *parameter_of(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(state_prefixes); i++)
        if (text_starts_with(name, state_prefixes[i]))
            return name + strlen(state_prefixes[i]);
    return NULL;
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

/* An accumulator's entry copies its parameter's optimizer sharding, but its data seldom has it. */
static enum strategy_habit usual_habit(const char *name)
{
    return strategy_is_accumulator(name) ? HABIT_UNOPTIMIZED : HABIT_AS_PARAMETER;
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

static int resolve(const struct layout *layout, const char *name, struct shape shape, bool is_piece,
                   struct arena *arena, struct holding *out, struct error *err)
{
    const struct strategy *s = layout->strategy;
    struct entries entries = find_entries(s, name);
    size_t habit = usual_habit(name);
    uint64_t elements = 0;

    table_get_text(&s->habits, name, &habit);
    /* A counter or a placeholder may be named like state. */
    if (entries.count == 0 && shape.ndim > 0 &&
        (is_piece || !shape_elements(shape, &elements) || elements != 1))
        entries = find_entries(s, parameter_of(name));
    if (entries.count == 0 || habit == HABIT_WHOLE) {
        *out = holding_everywhere();
        return 0;
    }
    return cut_entries(entries, (struct request){shape, is_piece, habit == HABIT_AS_PARAMETER},
                       arena, out, err);
}

int strategy_set_habit(struct layout *layout, const char *name, enum strategy_habit habit,
                       struct error *err)
{
    struct strategy *s = layout->strategy;
    bool is_new = !table_get_text(&s->habits, name, NULL);
    char *kept = arena_strdup(&layout->arena, name, err);

    if (!kept ||
        arena_reserve(&layout->arena, &s->habit_names, &s->habit_capacity, s->habit_count + 1,
                      sizeof *s->habit_names, err) < 0 ||
        table_put_text(&s->habits, kept, habit, err) < 0)
        return -1;
    if (is_new)
        s->habit_names[s->habit_count++] = kept;
    return 0;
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
        same_rows = same_rows || piece.dims[0] == rows->manual.values[i] / rows->subshares * times;
    return same_rows || (piece.dims[0] % times == 0 && piece.dims[0] / times == parameter.dims[0]);
}

static enum strategy_habit observe_habit(const struct strategy *s, const struct tensor *tensor,
                                         const struct tensor *parameter)
{
    struct entries own = find_entries(s, tensor->name);
    struct entries entries = own.count > 0 ? own : find_entries(s, parameter->name);
    const struct dim_split *rows = entries.count > 0 ? entries.first->cut.dims : NULL;
    enum strategy_habit usual = usual_habit(tensor->name);

    if (!rows || entries.first->cut.ndim == 0 || (own.count > 0 && usual == HABIT_AS_PARAMETER))
        return usual;
    if (is_like(rows, tensor->shape, parameter->shape, 1))
        return rows->subshares > 1 ? HABIT_AS_PARAMETER : usual;
    if (own.count > 0 || is_like(rows, tensor->shape, parameter->shape, rows->subshares))
        return HABIT_UNOPTIMIZED;
    return HABIT_WHOLE;
}

static int observe_habits(struct layout *layout, const struct layout_job *job,
                          struct table *samples, struct error *err)
{
    for (size_t i = 0; i < job->sample_count; i++)
        if (table_put_text(samples, job->samples[i].name, i, err) < 0)
            return -1;
    for (size_t i = 0; i < job->sample_count; i++) {
        const struct tensor *tensor = &job->samples[i];
        const char *name = parameter_of(tensor->name);
        enum strategy_habit habit;
        size_t parameter;

        if (!name || !table_get_text(samples, name, &parameter))
            continue;
        habit = observe_habit(layout->strategy, tensor, &job->samples[parameter]);
        if (habit != usual_habit(tensor->name) &&
            strategy_set_habit(layout, tensor->name, habit, err) < 0)
            return -1;
    }
    return 0;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static int fit(struct layout *layout, const struct layout_job *job, struct error *err)
{
    struct strategy *s = layout->strategy;
    struct table samples = {0};
    int rc;

    if (s->unsized && job->ranks % layout->stage_count != 0)
        return layout_mismatch(err,
                               "ranks=%" PRIu32 " does not divide among the strategy's %" PRIu32
                               " pipeline stages; correct it, or give every stage's strategy file",
                               job->ranks, layout->stage_count);
    if (s->unsized && job->ranks > 0)
        layout->stage_size = job->ranks / layout->stage_count;
    rc = observe_habits(layout, job, &samples, err);
    table_release(&samples);
    if (s->habit_count > 0)
        qsort(s->habit_names, s->habit_count, sizeof *s->habit_names, compare_names);
    return rc;
}

const struct layout_ops strategy_ops = {
    .name = "mindspore",
    .share = mesh_share,
    .groups = mesh_groups,
    .place = mesh_place,
    .resolve = resolve,
    .fit = fit,
    .store = strategy_store,
    .release = strategy_release,
};
