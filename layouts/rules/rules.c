#include "layouts/rules/rules.h"

#include <inttypes.h>
#include <string.h>

#include "base/glob.h"
#include "base/text.h"

#define DIGITS "0123456789"

static const struct rule *find_rule(const struct rules *rules, const char *name)
{
    size_t found = glob_index_find(rules->index, name);

    return found == GLOB_INDEX_NONE ? NULL : &rules->list[found];
}

const struct rule *rules_taker(const struct rules *rules, const char *name, const char *weight,
                               bool *follows)
{
    const struct rule *rule = find_rule(rules, name);
    /* A rule that matches the weight too, as "*" does, is not the state's own. */
    bool is_weights = weight && (!rule || glob_match(rule->match, weight));

    if (follows)
        *follows = is_weights;
    return is_weights ? find_rule(rules, weight) : rule;
}

/* Where a name holds its layer's number. */
struct layer_number {
    size_t start, size;
    uint64_t value;
};

static bool head_matches(const char *head, const char *name, size_t size)
{
    char start[LIMIT_TENSOR_NAME + 1];

    if (!strchr(head, '*'))
        return strlen(head) == size && memcmp(head, name, size) == 0;
    if (size >= sizeof start)
        return false;
    memcpy(start, name, size);
    start[size] = '\0';
    return glob_match(head, start);
}

static bool find_layer(const struct layers *layers, const char *name, struct layer_number *out)
{
    size_t size = 0;

    for (size_t start = 0; layers->head && name[start]; start += size) {
        start += strcspn(name + start, DIGITS);
        size = strspn(name + start, DIGITS);
        if (size > 0 && text_starts_with(name + start + size, layers->tail) &&
            head_matches(layers->head, name, start)) {
            *out = (struct layer_number){start, size, 0};
            if (!text_parse_u64(name + start, size, &out->value))
                out->value = UINT64_MAX;
            return true;
        }
    }
    return false;
}

/* Optimizer state that the pattern does not match is in its weight's layer. The size is 0 if its
 * own name does not hold that number. */
static bool find_layer_of(const struct layers *layers, const char *name, struct state_link link,
                          struct layer_number *out)
{
    const char *weight = link.weight;

    if (find_layer(layers, name, out))
        return true;
    if (!weight || !find_layer(layers, weight, out))
        return false;
    /* The state's name holds the weight's, perhaps without its first words. */
    for (size_t skipped = 0; skipped <= out->start; skipped += strcspn(weight + skipped, ".") + 1) {
        const char *found = strstr(name, weight + skipped);

        if (found) {
            out->start = (size_t)(found - name) + out->start - skipped;
            return true;
        }
    }
    out->size = 0;
    return true;
}

bool rules_is_in_a_layer(const struct rules *rules, const char *name, struct state_link link)
{
    struct layer_number number;

    return find_layer_of(&rules->layers, name, link, &number);
}

static int find_range(const struct layers *layers, uint64_t layer, size_t *out, struct error *err)
{
    const struct layer_range *last = &layers->ranges[layers->range_count - 1];

    for (*out = 0; *out < layers->range_count; ++*out)
        if (layer < layers->ranges[*out].first + layers->ranges[*out].count)
            return 0;
    return error_set(err, ERROR_IMPOSSIBLE,
                     "it belongs to layer %" PRIu64 ", but \"per_stage\" places only %" PRIu64
                     " layers; correct the layout, or leave the tensor out",
                     layer, last->first + last->count);
}

static int renumber(const char *name, struct layer_number number, uint64_t value,
                    struct arena *arena, const char **out, struct error *err)
{
    const char *renamed;

    if (number.size > 1 && name[number.start] == '0')
        return error_set(err, ERROR_IMPOSSIBLE,
                         "its layer number has a leading zero, which \"local_numbers\" would lose");
    renamed = arena_format(arena, err, "%.*s%" PRIu64 "%s", (int)number.start, name, value,
                           name + number.start + number.size);
    if (!renamed || layout_check_name(renamed, err) < 0)
        return -1;
    *out = renamed;
    return 0;
}

int rules_local_name(const struct layout *layout, const char *name, struct state_link link,
                     struct arena *arena, const char **out, struct error *err)
{
    const struct layers *layers = &layout->rules->layers;
    struct layer_number number;
    size_t range;

    *out = name;
    if (!find_layer_of(layers, name, link, &number) || number.size == 0)
        return 0;
    if (find_range(layers, number.value, &range, err) < 0)
        return -1;
    return renumber(name, number,
                    number.value - layers->ranges[range].first + layers->ranges[range].first_local,
                    arena, out, err);
}

static bool is_in_a_layer(const void *layers, const char *name, size_t size)
{
    char text[LIMIT_TENSOR_NAME + 1];
    struct layer_number number;
    struct role role;

    if (size >= sizeof text)
        return false;
    memcpy(text, name, size);
    text[size] = '\0';
    role = role_of(text, role_lookup_any());
    return find_layer(layers, text + role.weight_start, &number);
}

/* Layers are renumbered before the job's names are known, so until then any name in a layer is
 * taken to exist. `fit` checks that this was right. */
static int presume_link(const struct layers *layers, const char *name, struct arena *arena,
                        struct state_link *out, struct error *err)
{
    return state_link_by_name(name, (struct role_lookup){is_in_a_layer, layers}, arena, out, err);
}

int rules_global_name(const struct layout *layout, uint32_t stage, const char *name,
                      struct arena *arena, const char **out, struct error *err)
{
    const struct layers *layers = &layout->rules->layers;
    struct layer_number number;
    struct state_link link;
    uint64_t held = 0;

    *out = name;
    if ((layout->job_state.known
             ? state_link_find(layout, name, (struct shape){0}, NULL, arena, &link, err)
             : presume_link(layers, name, arena, &link, err)) < 0)
        return -1;
    if (!find_layer_of(layers, name, link, &number))
        return 0;
    for (size_t i = stage; i < layers->range_count; i += layout->stage_count) {
        const struct layer_range *range = &layers->ranges[i];

        held += range->count;
        if (number.value < held)
            return renumber(name, number, number.value - range->first_local + range->first, arena,
                            out, err);
    }
    return layout_mismatch(err,
                           "stage %" PRIu32 " saved it, but \"per_stage\" gives that stage %" PRIu64
                           " layers, counted from 0; correct it, or drop \"local_numbers\"",
                           stage, held);
}

/* A weight's cut, for state that lacks one of its dimensions or has a length of 1 there. */
static int reduce_cut(struct split_rule *cut, uint32_t reduced, bool lacks, struct arena *arena,
                      struct error *err)
{
    struct dim_split *dims;

    if (reduced >= cut->ndim)
        return 0;
    dims = arena_copy(arena, cut->dims, cut->ndim * sizeof *dims, err);
    if (!dims)
        return -1;
    dims[reduced] = DIM_SPLIT_WHOLE;
    if (lacks)
        memmove(dims + reduced, dims + reduced + 1, (--cut->ndim - reduced) * sizeof *dims);
    cut->dims = dims;
    return 0;
}

/* Turns a weight's holding into its state's. */
static int follow(const struct layout_subject *subject, struct arena *arena,
                  struct holding *holding, struct error *err)
{
    enum state_cut how = subject->link.cut;
    bool lacks = how == STATE_LACKS_LAST || how == STATE_LACKS_NEXT_TO_LAST;
    bool last = how == STATE_LACKS_LAST || how == STATE_ONE_IN_LAST;
    struct split_rule cut = holding->stages[0].cut;

    if (how == STATE_AS_WEIGHT)
        return 0;
    if (how == STATE_WHOLE) {
        holding->strays_are_copies = true;
        cut = (struct split_rule){0};
    } else if (reduce_cut(&cut, subject->shape.ndim + lacks - (last ? 1 : 2), lacks, arena, err) <
               0) {
        return -1;
    }
    return holding_recut(holding, cut, arena, err);
}

static int resolve(const struct layout *layout, const struct layout_subject *subject,
                   struct arena *arena, struct holding *out, struct error *err)
{
    const struct rules *rules = layout->rules;
    bool follows;
    const struct rule *rule = rules_taker(rules, subject->name, subject->link.weight, &follows);
    struct layer_number number;
    struct stage_split *stage;
    size_t range;

    *out = rule ? rule->holding : holding_everywhere();
    if (follows && follow(subject, arena, out, err) < 0)
        return -1;
    if (!find_layer_of(&rules->layers, subject->name, subject->link, &number))
        return 0;
    stage = arena_alloc(arena, 1, sizeof *stage, err);
    if (!stage || find_range(&rules->layers, number.value, &range, err) < 0)
        return -1;
    *stage = (struct stage_split){(uint32_t)(range % layout->stage_count), out->stages[0].cut};
    *out = (struct holding){.count = 1, .stages = stage};
    return 0;
}

static int check_presumed(const struct layout *layout, const char *name, struct arena *arena,
                          struct error *err)
{
    const struct layers *layers = &layout->rules->layers;
    struct layer_number presumed_number, known_number;
    struct state_link presumed, known;
    bool renumbered;

    if (presume_link(layers, name, arena, &presumed, err) < 0 ||
        state_link_find(layout, name, (struct shape){0}, NULL, arena, &known, err) < 0)
        return -1;
    renumbered = find_layer_of(layers, name, presumed, &presumed_number);
    if (renumbered == find_layer_of(layers, name, known, &known_number) &&
        (!renumbered || presumed_number.start == known_number.start))
        return 0;
    return layout_mismatch(
        err,
        "tensor '%.300s' is named like the optimizer state of a layer, but no "
        "file has its weight, so its layer number is in doubt; if it counts from "
        "0 on each stage, begin the \"match\" of \"layers\" with a *",
        name);
}

static int fit(struct layout *layout, const struct layout_job *job, struct error *err)
{
    struct arena scratch = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && layout_renames(layout) && i < job->sample_count; i++) {
        arena_reset(&scratch);
        rc = check_presumed(layout, job->samples[i].name, &scratch, err);
    }
    arena_release(&scratch);
    return rc;
}

bool layout_parts(const struct layout *layout, const char *name, struct layout_parts *out)
{
    const struct rule *rule = layout->kind == LAYOUT_RULES ? find_rule(layout->rules, name) : NULL;
    struct lengths parts = {0};

    if (rule && rule->cut.ndim > 0)
        parts = rule->cut.dims[rule->first_split].parts;
    if (parts.count == 0)
        return false;
    *out = (struct layout_parts){rule->first_split, parts.count, parts.values};
    return true;
}

static int store(const struct layout *layout, struct arena *arena, StoredLayout__Layout *out,
                 struct error *err)
{
    out->rules = arena_strdup(arena, layout->rules->text, err);
    return out->rules ? 0 : -1;
}

const struct layout_ops rules_ops = {
    .name = "rules",
    .share = mesh_share,
    .groups = mesh_groups,
    .place = mesh_place,
    .resolve = resolve,
    .fit = fit,
    .store = store,
};
