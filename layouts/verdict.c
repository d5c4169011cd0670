#include "layouts/verdict.h"

#include <string.h>

#include "base/glob.h"
#include "layouts/rules/rules.h"

#define SAY_REST_IS_WHOLE "end the rules with {\"match\": \"*\"} if the rest is whole on every rank"

struct rule_use {
    bool matches, takes;
    /* An earlier rule that treats one of its tensors otherwise, and that tensor. */
    const struct rule *hidden_by;
    const char *hidden_tensor;
};

/* What the tensors have shown so far. */
struct evidence {
    const struct layout *layout;
    bool any_match, any_layer;
    const char *example;  /* A tensor that could be cut. */
    const char *numbered; /* One with a number in its name, which may be a layer's. */
    /* At n, a tensor of at least n dimensions that could be cut and that no rule takes. */
    const char *untaken[LIMIT_DIMS + 1];
    struct rule_use *uses; /* For each rule. */
    /* The tensor in hand, and the rule that takes it. */
    const char *name;
    const struct rule *taker;
};

/* Counters, random state and the like are whole under any layout that does not name them. */
static bool could_be_cut(const struct tensor *tensor)
{
    enum role_kind kind = role_of_tensor(tensor, (struct role_lookup){0}).kind;
    uint64_t count = 0;

    return (kind == ROLE_WEIGHT || kind == ROLE_QUANTIZATION || kind == ROLE_OPTIMIZER_STATE) &&
           tensor->dtype != DTYPE_STR && !tensor_is_opaque(tensor) &&
           shape_elements(tensor->shape, &count) && count > 1;
}

static bool same_dim(const struct dim_split *a, const struct dim_split *b)
{
    if (a->share_count == 1 && b->share_count == 1 && a->pad_to == b->pad_to)
        return true;
    return a->axes.count == b->axes.count && a->uneven == b->uneven && a->repeat == b->repeat &&
           a->unit == b->unit && a->pad_to == b->pad_to && a->parts.count == b->parts.count &&
           (a->axes.count == 0 ||
            memcmp(a->axes.axes, b->axes.axes, a->axes.count * sizeof *a->axes.axes) == 0) &&
           (a->parts.count == 0 ||
            memcmp(a->parts.values, b->parts.values, a->parts.count * sizeof(uint64_t)) == 0);
}

static bool same_effect(const struct layout *layout, const struct rule *a, const struct rule *b)
{
    const struct dim_split whole = DIM_SPLIT_WHOLE;
    bool same = a->holding.count == b->holding.count;

    for (size_t i = 0; same && layout->stage_count > 1 && i < a->holding.count; i++)
        same = a->holding.stages[i].stage == b->holding.stages[i].stage;
    for (uint32_t i = 0; same && (i < a->cut.ndim || i < b->cut.ndim); i++)
        same = same_dim(i < a->cut.ndim ? &a->cut.dims[i] : &whole,
                        i < b->cut.ndim ? &b->cut.dims[i] : &whole);
    return same;
}

static void note_match(void *context, size_t place)
{
    struct evidence *seen = context;
    const struct rule *rule = &seen->layout->rules->list[place];
    struct rule_use *use = &seen->uses[place];

    use->matches = true;
    if (!use->takes && !use->hidden_by && !glob_covers(rule->match, seen->taker->match) &&
        !same_effect(seen->layout, rule, seen->taker)) {
        use->hidden_by = seen->taker;
        use->hidden_tensor = seen->name;
    }
}

static bool says_rest_is_whole(const struct rule *rule)
{
    return strcmp(rule->match, "*") == 0 && rule->cut.ndim == 0 &&
           rule->holding.stages[0].stage == EVERY_STAGE;
}

/* Returns whether a rule takes the tensor. */
static bool note_rules(struct evidence *seen, const char *name, struct state_link link)
{
    const struct rules *rules = seen->layout->rules;

    seen->any_layer |= rules_is_in_a_layer(rules, name, link);
    seen->name = name;
    seen->taker = rules_taker(rules, name, link.weight, NULL);
    if (!seen->taker)
        return false;
    seen->uses[seen->taker - rules->list].takes = true;
    glob_index_each(rules->index, name, note_match, seen);
    if (link.weight)
        glob_index_each(rules->index, link.weight, note_match, seen);
    return true;
}

static int note_tensor(struct evidence *seen, const struct layout_tensor *in, struct arena *scratch,
                       struct error *err)
{
    const struct layout *layout = seen->layout;
    const char *name = in->tensor.name;
    struct state_link link;
    bool taken;

    if (state_link_find(layout, name, in->tensor.shape, in->weight, scratch, &link, err) < 0)
        return -1;
    taken = layout->kind == LAYOUT_RULES
                ? note_rules(seen, name, link)
                : layout_names(layout, name, strlen(name)) ||
                      (link.weight && layout_names(layout, link.weight, strlen(link.weight)));
    /* A rule for the rest fits any model, so it does not show that the layout is for this one. */
    seen->any_match |= taken && !(seen->taker && says_rest_is_whole(seen->taker));
    if (link.cut == STATE_WHOLE || !could_be_cut(&in->tensor))
        return 0;
    /* Messages name a weight where they can, since its state follows it. */
    if (!seen->example || !link.weight)
        seen->example = name;
    if (strpbrk(name, "0123456789"))
        seen->numbered = name;
    for (uint32_t ndim = 1; !taken && ndim <= in->tensor.shape.ndim; ndim++)
        if (!seen->untaken[ndim] || !link.weight)
            seen->untaken[ndim] = name;
    return 0;
}

/* The index knows only the first of equal patterns. */
static int note_repeats(struct evidence *seen, struct error *err)
{
    const struct rules *rules = seen->layout->rules;
    struct table firsts = {0};
    size_t first = 0;
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < rules->count; i++) {
        if (!table_get_text(&firsts, rules->list[i].match, &first)) {
            rc = table_put_text(&firsts, rules->list[i].match, i, err);
            continue;
        }
        seen->uses[i].matches = seen->uses[first].matches;
        if (seen->uses[first].takes && !says_rest_is_whole(&rules->list[i]) &&
            !same_effect(seen->layout, &rules->list[i], &rules->list[first])) {
            seen->uses[i].hidden_by = &rules->list[first];
            seen->uses[i].hidden_tensor = rules->list[i].match;
        }
    }
    table_release(&firsts);
    return rc;
}

static int list_unmatched(const struct evidence *seen, struct arena *arena,
                          struct layout_verdict *out, struct error *err)
{
    const struct rules *rules = seen->layout->rules;
    size_t capacity = 0;

    for (size_t i = 0; i < rules->count; i++) {
        if (seen->uses[i].matches)
            continue;
        if (arena_reserve(arena, &out->unmatched_rules, &capacity, out->unmatched_count + 1,
                          sizeof(char *), err) < 0 ||
            !(out->unmatched_rules[out->unmatched_count++] =
                  arena_strdup(arena, rules->list[i].match, err)))
            return -1;
    }
    return 0;
}

/* Each of these returns -1 if it refuses. */

static int judge_rule(const struct evidence *seen, size_t place, struct error *refusal)
{
    const struct rule *list = seen->layout->rules->list, *rule = &list[place];
    const struct rule_use *use = &seen->uses[place];
    bool cuts = split_rule_splits(rule->cut);
    bool places = seen->layout->stage_count > rule->holding.count &&
                  rule->holding.stages[0].stage != EVERY_STAGE;

    if (!use->takes && use->hidden_by)
        return error_set_code(
            refusal, CODE_IMPOSSIBLE,
            "rule %zu ('%.200s') never applies, since rule %td ('%.200s') takes "
            "'%.200s' first and treats it otherwise; put the specific rule before "
            "the general one, or remove one",
            place + 1, rule->match, use->hidden_by - list + 1, use->hidden_by->match,
            use->hidden_tensor);
    if (!seen->any_match && !seen->any_layer && (cuts || places))
        return error_set_code(refusal, CODE_IMPOSSIBLE,
                              "no rule matches any tensor; a pattern such as '%.200s' must match a "
                              "whole name such as '%.200s', and only * is special. Correct the "
                              "rules, or use layout=replicated",
                              rule->match, seen->example);
    if (!use->matches && cuts && seen->untaken[rule->cut.ndim])
        return error_set_code(refusal, CODE_IMPOSSIBLE,
                              "rule %zu ('%.200s') matches no tensor, while '%.200s' has no rule; "
                              "correct or remove the rule, or " SAY_REST_IS_WHOLE,
                              place + 1, rule->match, seen->untaken[rule->cut.ndim]);
    return 0;
}

static int judge(const struct evidence *seen, struct error *refusal)
{
    const struct layout *layout = seen->layout;

    if (layout->kind == LAYOUT_STRATEGY)
        return seen->any_match || layout->name_count == 0
                   ? 0
                   : error_set_code(refusal, CODE_IMPOSSIBLE,
                                    "the strategy names no tensor of the model: it has names such "
                                    "as '%.300s', and the model such as '%.300s'; use this model's "
                                    "strategy, or for a view rename the tensors with name_map=",
                                    layout->names[0], seen->example);
    for (size_t i = 0; i < layout->rules->count; i++)
        if (judge_rule(seen, i, refusal) < 0)
            return -1;
    if (layout->rules->layers.head && layout->stage_count > 1 && !seen->any_layer && seen->numbered)
        return error_set_code(
            refusal, CODE_IMPOSSIBLE,
            "the \"match\" of \"layers\" ('%.200s*%.200s') fits no tensor, so "
            "every stage would hold '%.200s'; correct it, or leave \"layers\" out",
            layout->rules->layers.head, layout->rules->layers.tail, seen->numbered);
    return 0;
}

int layout_judge(const struct layout *layout, const struct layout_tensor *tensors, size_t count,
                 struct arena *arena, struct layout_verdict *out, struct error *err)
{
    bool has_rules = layout->kind == LAYOUT_RULES;
    struct evidence seen = {.layout = layout};
    struct arena kept = {0}, scratch = {0};
    int rc = 0;

    *out = (struct layout_verdict){0};
    /* The other kinds cut nothing, or come from the very files that they describe. */
    if (!has_rules && layout->kind != LAYOUT_STRATEGY)
        return 0;
    if (has_rules &&
        !(seen.uses = arena_alloc(&kept, layout->rules->count, sizeof *seen.uses, err)))
        return -1;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        arena_reset(&scratch);
        rc = note_tensor(&seen, &tensors[i], &scratch, err);
    }
    if (rc == 0 && has_rules &&
        (note_repeats(&seen, err) < 0 || list_unmatched(&seen, arena, out, err) < 0))
        rc = -1;
    if (rc == 0 && seen.example && layout_rank_count(layout) != 1)
        (void)judge(&seen, &out->refusal);
    arena_release(&scratch);
    arena_release(&kept);
    return rc;
}
