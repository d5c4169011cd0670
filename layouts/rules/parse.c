#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/glob.h"
#include "base/json.h"
#include "base/text.h"
#include "layouts/rules/rules.h"

#define refuse(err, ...) error_set(err, ERROR_BAD_FORMAT, __VA_ARGS__)

/* No dimension is longer, and sums of LIMIT_PARTS such lengths cannot overflow. */
#define LONGEST ((uint64_t)1 << 48)

enum { LIMIT_RULES = 100000 };

/* Each list of keys has a space on both sides of every key. */
#define LAYOUT_KEYS " mesh stages rules layers local_numbers segments "
#define LAYERS_KEYS " match per_stage local_numbers segments "
#define RULE_KEYS " match split uneven parts unit repeat pad_to size stage "

struct rules_parser {
    struct layout *layout;
    struct arena *arena;
    size_t axis_count;
    const char *axis_names[LIMIT_MESH_AXES];
    struct mesh_axis axes[LIMIT_MESH_AXES];
};

static bool is_listed(const char *keys, const char *key)
{
    size_t size = strlen(key);

    for (const char *word = keys + 1; *word; word += strcspn(word, " ") + 1)
        if (strcspn(word, " ") == size && memcmp(word, key, size) == 0)
            return true;
    return false;
}

static int check_keys(json_t *object, const char *keys, struct error *err)
{
    const char *key;
    json_t *value;

    if (!json_is_object(object))
        return refuse(err, "expected an object with keys from {%s}", keys);
    json_object_foreach (object, key, value)
        if (!is_listed(keys, key))
            return refuse(err, "unknown key \"%.80s\"; the keys here are {%s}", key, keys);
    return 0;
}

/* Each of these leaves *out as it is when the key is absent. */

static int get_count(const json_t *object, const char *key, uint64_t most, uint64_t *out,
                     struct error *err)
{
    const json_t *value = json_object_get(object, key);

    if (value && (!json_get_u64(value, out) || *out < 1 || *out > most))
        return refuse(err, "\"%s\" must be a whole number from 1 to %" PRIu64, key, most);
    return 0;
}

static int get_flag(const json_t *object, const char *key, bool *out, struct error *err)
{
    const json_t *value = json_object_get(object, key);

    if (value && !json_is_boolean(value))
        return refuse(err, "\"%s\" must be true or false", key);
    if (value)
        *out = json_is_true(value);
    return 0;
}

static int get_lengths(struct rules_parser *p, const json_t *object, const char *key,
                       uint64_t least, struct lengths *out, struct error *err)
{
    const json_t *list = json_object_get(object, key);
    size_t count = json_array_size(list);
    bool sound = count >= 1 && count <= LIMIT_PARTS;
    uint64_t *values;

    if (!list)
        return 0;
    values = arena_alloc(p->arena, sound ? count : 0, sizeof *values, err);
    if (!values)
        return -1;
    for (size_t i = 0; sound && i < count; i++)
        sound = json_get_u64(json_array_get(list, i), &values[i]) && values[i] >= least &&
                values[i] <= LONGEST;
    if (!sound)
        return refuse(err, "\"%s\" must list 1 to %d whole numbers from %" PRIu64 " to 2^48", key,
                      LIMIT_PARTS, least);
    *out = (struct lengths){count, values};
    return 0;
}

static char *get_pattern(struct rules_parser *p, const json_t *object, struct error *err)
{
    const char *pattern = json_string_value(json_object_get(object, "match"));

    if (!pattern) {
        (void)refuse(err, "\"match\" must be given, as a pattern such as \"*.o_proj.weight\"");
        return NULL;
    }
    return glob_check(pattern, err) < 0 ? NULL : arena_strdup(p->arena, pattern, err);
}

static size_t find_axis(const struct rules_parser *p, const char *name)
{
    size_t axis = 0;

    while (axis < p->axis_count && strcmp(p->axis_names[axis], name) != 0)
        axis++;
    return axis;
}

static int refuse_rank_count(struct error *err)
{
    return error_set(err, ERROR_TOO_LARGE, "a layout has at most %d ranks", LIMIT_RANKS);
}

static int parse_mesh(struct rules_parser *p, const json_t *mesh, struct error *err)
{
    uint64_t ranks = 1;

    if (mesh && (!json_is_array(mesh) || json_array_size(mesh) > LIMIT_MESH_AXES))
        return refuse(err, "\"mesh\" must list at most %d axes, as in [[\"dp\", 2], [\"tp\", 4]]",
                      LIMIT_MESH_AXES);
    for (size_t i = 0; i < json_array_size(mesh); i++) {
        const json_t *pair = json_array_get(mesh, i);
        const char *name = json_string_value(json_array_get(pair, 0));
        uint64_t size = 0;

        if (json_array_size(pair) != 2 || !name || !json_get_u64(json_array_get(pair, 1), &size) ||
            size == 0)
            return refuse(err, "axis %zu of \"mesh\" must be a name and a size, as in [\"tp\", 4]",
                          i);
        if (find_axis(p, name) < p->axis_count)
            return refuse(err, "\"mesh\" has two axes named \"%.80s\"", name);
        if (!checked_mul(ranks, size, &ranks) || ranks > LIMIT_RANKS)
            return refuse_rank_count(err);
        for (size_t earlier = 0; earlier < i; earlier++)
            p->axes[earlier].stride *= (uint32_t)size;
        p->axis_names[p->axis_count] = name;
        p->axes[p->axis_count++] = (struct mesh_axis){1, (uint32_t)size};
    }
    p->layout->stage_size = (uint32_t)ranks;
    return 0;
}

/* A value that may be one item or a list of them. */
static size_t item_count(const json_t *value)
{
    return json_is_array(value) ? json_array_size(value) : 1;
}

static const json_t *item_at(const json_t *value, size_t index)
{
    return json_is_array(value) ? json_array_get(value, index) : value;
}

/* `used` has a bit for each axis that the rule has named. */
static int parse_split_entry(struct rules_parser *p, const json_t *entry, uint64_t *used,
                             struct dim_split *out, struct error *err)
{
    size_t count = !entry || json_is_null(entry) ? 0 : item_count(entry);
    struct mesh_axis *axes =
        arena_alloc(p->arena, min_u64(count, p->axis_count), sizeof *axes, err);

    if (!axes)
        return -1;
    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(item_at(entry, i));
        size_t axis = name ? find_axis(p, name) : 0;

        if (!name)
            return refuse(err, "each entry of \"split\" must be null, an axis or a list of axes");
        if (axis == p->axis_count)
            return refuse(err, "\"split\" names the axis \"%.80s\", which \"mesh\" lacks", name);
        if (*used >> axis & 1)
            return refuse(err, "\"split\" names the axis \"%.80s\" twice", name);
        *used |= (uint64_t)1 << axis;
        axes[i] = p->axes[axis];
    }
    *out = DIM_SPLIT_WHOLE;
    out->axes = (struct mesh_axes){count, axes};
    out->share_count = mesh_axes_size(out->axes);
    return 0;
}

static int parse_uneven(const json_t *value, enum uneven *out, struct error *err)
{
    static const char *const names[] = {
        [UNEVEN_REFUSE] = "refuse",
        [UNEVEN_CEIL] = "ceil",
        [UNEVEN_BALANCED] = "balanced",
        [UNEVEN_PAD] = "pad",
    };

    for (size_t i = 0; json_is_string(value) && i < COUNT_OF(names); i++) {
        if (strcmp(json_string_value(value), names[i]) == 0) {
            *out = (enum uneven)i;
            return 0;
        }
    }
    return value ? refuse(err, "\"uneven\" must be refuse, ceil, balanced or pad") : 0;
}

static int parse_options(struct rules_parser *p, const json_t *rule, struct dim_split *dim,
                         struct error *err)
{
    uint64_t stated;

    if (parse_uneven(json_object_get(rule, "uneven"), &dim->uneven, err) < 0 ||
        get_lengths(p, rule, "parts", 1, &dim->parts, err) < 0 ||
        get_count(rule, "unit", LONGEST, &dim->unit, err) < 0 ||
        get_flag(rule, "repeat", &dim->repeat, err) < 0 ||
        get_count(rule, "pad_to", LONGEST, &dim->pad_to, err) < 0 ||
        get_count(rule, "size", LONGEST, &dim->size, err) < 0)
        return -1;
    if (dim->pad_to > 0 && dim->uneven != UNEVEN_PAD)
        return refuse(err, "\"pad_to\" needs \"uneven\": \"pad\"");
    if (dim->size > 0 && dim_split_stated_length(dim, &stated) && stated != dim->size)
        return refuse(err, "\"parts\" add up to %" PRIu64 ", but \"size\" is %" PRIu64, stated,
                      dim->size);
    return 0;
}

static int parse_cut(struct rules_parser *p, const json_t *object, struct rule *rule,
                     struct error *err)
{
    const json_t *split = json_object_get(object, "split");
    size_t count = max_u64(json_array_size(split), 1);
    struct dim_split *dims, *first;
    uint64_t used = 0, stated;

    if (split && (!json_is_array(split) || count > LIMIT_DIMS))
        return refuse(err, "\"split\" must be a list with an entry per leading dimension, as in "
                           "[null, \"tp\"]");
    dims = arena_alloc(p->arena, count, sizeof *dims, err);
    if (!dims)
        return -1;
    for (uint32_t i = 0; i < count; i++) {
        if (parse_split_entry(p, json_array_get(split, i), &used, &dims[i], err) < 0)
            return -1;
        if (dims[i].axes.count > 0 && rule->cut.ndim == 0)
            rule->first_split = i;
        if (dims[i].axes.count > 0)
            rule->cut.ndim = i + 1;
    }
    first = &dims[rule->first_split];
    if (parse_options(p, object, first, err) < 0)
        return -1;
    if (rule->cut.ndim == 0 && (first->pad_to > 0 || dim_split_stated_length(first, &stated)))
        rule->cut.ndim = 1;
    /* Padding needs a size, and a rule has one size; the other two ways suit any dimension. */
    for (uint32_t i = rule->first_split + 1; first->uneven != UNEVEN_PAD && i < count; i++)
        dims[i].uneven = first->uneven;
    rule->cut.dims = dims;
    return 0;
}

static int compare_stages(const void *left, const void *right)
{
    const struct stage_split *a = left, *b = right;

    return (a->stage > b->stage) - (a->stage < b->stage);
}

static int parse_stages(struct rules_parser *p, const json_t *value, struct rule *rule,
                        struct error *err)
{
    const uint32_t stage_count = p->layout->stage_count;
    size_t count = item_count(value);
    bool sound = count >= 1 && count <= stage_count;
    struct stage_split *stages = arena_alloc(p->arena, sound ? count : 0, sizeof *stages, err);

    if (!stages)
        return -1;
    for (size_t i = 0; sound && i < count; i++) {
        uint64_t stage = EVERY_STAGE;

        sound = !value || (json_get_u64(item_at(value, i), &stage) && stage < stage_count);
        stages[i] = (struct stage_split){(uint32_t)stage, rule->cut};
    }
    if (sound)
        qsort(stages, count, sizeof *stages, compare_stages);
    for (size_t i = 1; sound && i < count; i++)
        sound = stages[i - 1].stage != stages[i].stage;
    if (!sound)
        return refuse(
            err, "\"stage\" must be a number from 0 to %" PRIu32 ", or a list of distinct ones",
            stage_count - 1);
    rule->holding = (struct holding){.count = count, .stages = stages};
    return 0;
}

static int parse_rule(struct rules_parser *p, json_t *object, struct rule *rule, struct error *err)
{
    if (check_keys(object, RULE_KEYS, err) < 0)
        return -1;
    rule->match = get_pattern(p, object, err);
    if (!rule->match || parse_cut(p, object, rule, err) < 0)
        return -1;
    return parse_stages(p, json_object_get(object, "stage"), rule, err);
}

static int parse_rules(struct rules_parser *p, const json_t *list, struct error *err)
{
    size_t count = json_array_size(list);
    const char **patterns;
    struct rule *rules;

    if (list && !json_is_array(list))
        return refuse(err, "\"rules\" must be a list");
    if (count > LIMIT_RULES)
        return error_set(err, ERROR_TOO_LARGE, "a layout has at most %d rules", LIMIT_RULES);
    rules = arena_alloc(p->arena, count, sizeof *rules, err);
    patterns = arena_alloc(p->arena, count, sizeof *patterns, err);
    if (!rules || !patterns)
        return -1;
    for (size_t i = 0; i < count; i++) {
        if (parse_rule(p, json_array_get(list, i), &rules[i], err) < 0)
            return error_wrap(err, "rule %zu ('%.80s')", i + 1,
                              rules[i].match ? rules[i].match : "?");
        patterns[i] = rules[i].match;
    }
    p->layout->rules->list = rules;
    p->layout->rules->count = count;
    return glob_index_build(patterns, count, p->arena, &p->layout->rules->index, err);
}

static int parse_layer_pattern(struct rules_parser *p, const json_t *object, struct error *err)
{
    char *pattern = get_pattern(p, object, err), *star;

    if (!pattern)
        return -1;
    /* The pattern matches the start of a name, so a star for the rest adds nothing. */
    if (text_ends_with(pattern, "*.*"))
        pattern[strlen(pattern) - 1] = '\0';
    star = strrchr(pattern, '*');
    if (!star)
        return refuse(err, "\"match\" needs a * for the number, as in \"model.layers.*.\"");
    *star = '\0';
    p->layout->rules->layers.head = pattern;
    p->layout->rules->layers.tail = star + 1;
    return 0;
}

/* *stages is 0 if the layout leaves their number to "per_stage". */
static int deal_layers(struct rules_parser *p, struct lengths counts, uint64_t segments,
                       uint64_t *stages, struct error *err)
{
    struct layer_range *ranges = arena_alloc(p->arena, counts.count, sizeof *ranges, err);

    if (!ranges)
        return -1;
    if (*stages == 0)
        *stages = max_u64(counts.count / segments, 1);
    if (counts.count != *stages * segments)
        return refuse(err,
                      "\"per_stage\" has %zu entries, but %" PRIu64 " stage(s) of %" PRIu64
                      " segment(s) need %" PRIu64,
                      counts.count, *stages, segments, *stages * segments);
    for (size_t i = 0; i < counts.count; i++) {
        ranges[i].count = counts.values[i];
        if (i > 0)
            ranges[i].first = ranges[i - 1].first + ranges[i - 1].count;
        if (i >= *stages)
            ranges[i].first_local = ranges[i - *stages].first_local + ranges[i - *stages].count;
    }
    p->layout->rules->layers.ranges = ranges;
    p->layout->rules->layers.range_count = counts.count;
    return 0;
}

/* "segments" and "local_numbers" may stand inside "layers" or beside it. */
static int parse_layers(struct rules_parser *p, json_t *document, uint64_t *stages,
                        struct error *err)
{
    static const char *const movable[] = {"segments", "local_numbers"};
    json_t *object = json_object_get(document, "layers");
    const json_t *places[] = {document, object};
    struct lengths counts = {0};
    uint64_t segments = 1;

    for (size_t i = 0; i < COUNT_OF(movable); i++)
        if (json_object_get(document, movable[i]) &&
            (!object || json_object_get(object, movable[i])))
            return refuse(err, "\"%s\" must be given once, inside this object", movable[i]);
    if (!object)
        return 0;
    if (check_keys(object, LAYERS_KEYS, err) < 0 || parse_layer_pattern(p, object, err) < 0 ||
        get_lengths(p, object, "per_stage", 0, &counts, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (get_count(places[i], "segments", LIMIT_PARTS, &segments, err) < 0 ||
            get_flag(places[i], "local_numbers", &p->layout->rules->layers.local_numbers, err) < 0)
            return -1;
    return deal_layers(p, counts, segments, stages, err);
}

static int keep_text(struct rules_parser *p, const json_t *document, struct error *err)
{
    const size_t flags = JSON_COMPACT | JSON_SORT_KEYS;
    size_t size = json_dumpb(document, NULL, 0, flags);
    char *text = arena_alloc(p->arena, size + 1, 1, err);

    if (!text || size == 0 || json_dumpb(document, text, size, flags) != size)
        return error_no_memory(err);
    p->layout->rules->text = text;
    return 0;
}

static int parse_document(struct rules_parser *p, json_t *document, struct error *err)
{
    uint64_t stages = 0;

    if (check_keys(document, LAYOUT_KEYS, err) < 0 ||
        parse_mesh(p, json_object_get(document, "mesh"), err) < 0 ||
        get_count(document, "stages", UINT32_MAX, &stages, err) < 0)
        return -1;
    if (parse_layers(p, document, &stages, err) < 0)
        return error_wrap(err, "\"layers\"");
    stages = max_u64(stages, 1);
    if (stages * p->layout->stage_size > LIMIT_RANKS)
        return refuse_rank_count(err);
    p->layout->stage_count = (uint32_t)stages;
    if (parse_rules(p, json_object_get(document, "rules"), err) < 0)
        return -1;
    return keep_text(p, document, err);
}

bool rules_recognise(const json_t *document)
{
    return json_object_get(document, "mesh") || json_object_get(document, "rules") ||
           json_is_number(json_object_get(document, "stages")) ||
           json_is_object(json_object_get(document, "layers"));
}

int rules_parse(json_t *document, struct layout **out, struct error *err)
{
    struct rules_parser p = {0};
    void *rules;

    if (layout_new(LAYOUT_RULES, &rules_ops, sizeof(struct rules), &rules, &p.layout, err) < 0)
        return -1;
    p.layout->rules = rules;
    p.arena = &p.layout->arena;
    return layout_finish(p.layout, parse_document(&p, document, err), out);
}
