#include "layouts/maps/rules.h"

#include <string.h>

#include "base/limits.h"
#include "base/mem.h"

#define refuse(err, ...) error_set(err, ERROR_BAD_FORMAT, __VA_ARGS__)

struct map_parser {
    struct map_rules *map;
    struct map_source *sources;
    size_t source_capacity;
    size_t spellings; /* Of both sides, so far. */
};

/* `keys` ends with NULL. */
static int check_keys(json_t *object, const char *const *keys, struct error *err)
{
    const char *key;
    json_t *value;

    if (!json_is_object(object))
        return refuse(err, "it must be an object");
    json_object_foreach (object, key, value) {
        const char *const *known = keys;

        while (*known && strcmp(*known, key) != 0)
            known++;
        if (!*known)
            return refuse(err, "the key \"%.100s\" is unknown here", key);
    }
    return 0;
}

static int read_formula(struct map_rules *map, const json_t *object, const char *key,
                        const json_t **out, struct error *err)
{
    *out = json_object_get(object, key);
    if (*out && formula_check(*out, &map->scope, &map->uses_config, err) < 0)
        return error_wrap(err, "\"%s\"", key);
    return 0;
}

static int read_flag(const json_t *object, const char *key, bool *out, struct error *err)
{
    const json_t *value = json_object_get(object, key);

    *out = json_is_true(value);
    return value && !json_is_boolean(value) ? refuse(err, "\"%s\" is true or false", key) : 0;
}

/* *out is NULL if the key is absent. */
static int read_choice(const json_t *object, const char *key, const char *a, const char *b,
                       const char **out, struct error *err)
{
    const json_t *value = json_object_get(object, key);

    *out = json_string_value(value);
    if (value && (!*out || (strcmp(*out, a) != 0 && strcmp(*out, b) != 0)))
        return refuse(err, "\"%s\" is \"%s\" or \"%s\"", key, a, b);
    return 0;
}

/* Adds a source for each spelling of a name that has choices such as "(a|b)". */
static int add_spellings(struct map_parser *parser, const char *text, struct map_source source,
                         struct error *err)
{
    struct map_rules *map = parser->map;
    const char *open = strchr(text, '('), *close = open ? open + 1 + strcspn(open + 1, "()") : NULL;

    if (open && *close != ')')
        return refuse(err, "the choices of '%.300s' must be closed, and cannot be nested", text);
    for (const char *choice = open; open && choice < close; choice += strcspn(choice, "|)")) {
        const char *spelling;

        choice++;
        spelling = arena_format(&map->arena, err, "%.*s%.*s%s", (int)(open - text), text,
                                (int)strcspn(choice, "|)"), choice, close + 1);
        if (!spelling || add_spellings(parser, spelling, source, err) < 0)
            return -1;
    }
    if (open)
        return 0;
    if (++parser->spellings > MAP_NAMES_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the rules may spell at most %d names",
                         MAP_NAMES_MAX);
    if (pattern_compile(text, map->scope.counts, &map->arena, &source.pattern, err) < 0 ||
        arena_reserve(&map->arena, &parser->sources, &parser->source_capacity,
                      map->source_count + 1, sizeof source, err) < 0)
        return -1;
    parser->sources[map->source_count++] = source;
    return 0;
}

static int read_names(struct map_parser *parser, const json_t *value, struct map_rule *rule,
                      struct map_side *side, struct error *err)
{
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    struct pattern *names;

    if (count == 0 || count > MAP_PARTS_MAX)
        return refuse(err, "a list has 1 to %d names", MAP_PARTS_MAX);
    names = arena_alloc(&parser->map->arena, count, sizeof *names, err);
    if (!names)
        return -1;
    for (size_t i = 0; i < count; i++) {
        const char *text =
            json_string_value(json_is_array(value) ? json_array_get(value, i) : value);
        size_t first = parser->map->source_count;

        if (!text)
            return refuse(err, "give a name, a list of names, null, or an object with a \"name\"");
        if (glob_check(text, err) < 0 ||
            add_spellings(parser, text, (struct map_source){.rule = rule, .place = i}, err) < 0)
            return -1;
        names[i] = parser->sources[first].pattern;
        rule->indices |= names[i].indices;
    }
    side->names = names;
    side->name_count = count;
    return 0;
}

static int read_side(struct map_parser *parser, json_t *value, struct map_rule *rule,
                     struct map_side *side, struct error *err)
{
    static const char *const keys[] = {"name", "groups", "padded", "transposed", "stacked", NULL};
    const char *stacked;

    if (json_is_null(value))
        return 0;
    if (!json_is_object(value))
        return read_names(parser, value, rule, side, err);
    if (check_keys(value, keys, err) < 0 ||
        read_names(parser, json_object_get(value, "name"), rule, side, err) < 0 ||
        read_formula(parser->map, value, "groups", &side->groups, err) < 0 ||
        read_formula(parser->map, value, "padded", &side->padded, err) < 0 ||
        read_flag(value, "transposed", &side->transposed, err) < 0 ||
        read_choice(value, "stacked", "dimensions", "rows", &stacked, err) < 0)
        return -1;
    side->stacked_in_rows = stacked && strcmp(stacked, "rows") == 0;
    if (side->padded && (side->transposed || side->stacked_in_rows))
        return refuse(err, "a padded tensor can be neither transposed nor stacked in rows");
    return 0;
}

static int read_shape(struct map_rules *map, struct map_rule *rule, struct error *err)
{
    const json_t *shape = rule->shape;

    if (!json_is_array(shape) || json_array_size(shape) > LIMIT_DIMS - PATTERN_INDICES_MAX)
        return refuse(err, "it is a list of up to %d lengths", LIMIT_DIMS - PATTERN_INDICES_MAX);
    for (uint32_t dim = 0; dim < json_array_size(shape); dim++) {
        const json_t *length = json_array_get(shape, dim);
        size_t parts = json_array_size(length);

        if (parts > 0 && (rule->part_count > 0 || parts < 2 || parts > MAP_PARTS_MAX))
            return refuse(err, "one dimension may list the lengths of 2 to %d parts",
                          MAP_PARTS_MAX);
        if (parts > 0) {
            rule->part_count = parts;
            rule->axis = dim;
        } else if (!json_is_null(length) &&
                   formula_check(length, &map->scope, &map->uses_config, err) < 0) {
            return -1;
        }
        for (size_t i = 0; i < parts; i++) {
            if (formula_check(json_array_get(length, i), &map->scope, &map->uses_config, err) < 0)
                return -1;
        }
    }
    return 0;
}

static int check_side(const struct map_rule *rule, const struct map_side *side, struct error *err)
{
    if (side->name_count > 1 && side->name_count != rule->part_count)
        return refuse(err, "its lists of names, and the list in \"shape\", must be equally long");
    if (side->groups && (side->name_count > 1 || rule->part_count == 1))
        return refuse(err, "\"groups\" is for one tensor that holds several parts");
    if (side->padded && !json_is_string(json_array_get(rule->shape, 0)) &&
        !json_is_integer(json_array_get(rule->shape, 0)))
        return refuse(err, "\"padded\" needs a \"shape\" that begins with the number of rows");
    return 0;
}

/* The sources from `first` on are the spellings of both sides. */
static int check_spellings(const struct map_parser *parser, const struct map_rule *rule,
                           size_t first, struct error *err)
{
    for (size_t i = first; i < parser->map->source_count; i++) {
        const struct pattern *pattern = &parser->sources[i].pattern;

        if (pattern->star_count != parser->sources[first].pattern.star_count)
            return refuse(err, "all its names must have the same number of stars");
        if (pattern->indices & ~rule->indices)
            return refuse(err, "'%.300s' has an index that no first choice has", pattern->text);
    }
    return 0;
}

static int read_rule(struct map_parser *parser, json_t *value, struct map_rule *rule,
                     struct error *err)
{
    static const char *const keys[] = {"from", "to", "shape", "when", "optional", "refuse", NULL};
    struct map_rules *map = parser->map;
    const char *from = map->scope.reverse ? "to" : "from", *to = map->scope.reverse ? "from" : "to";
    size_t first = map->source_count, taken;

    if (check_keys(value, keys, err) < 0 ||
        read_formula(map, value, "when", &rule->when, err) < 0 ||
        read_formula(map, value, "optional", &rule->optional, err) < 0)
        return -1;
    rule->refusal = json_string_value(json_object_get(value, "refuse"));
    if (!rule->refusal && json_object_get(value, "refuse"))
        return refuse(err, "\"refuse\" is text that says why");
    if (read_side(parser, json_object_get(value, from), rule, &rule->from, err) < 0)
        return error_wrap(err, "\"%s\"", from);
    taken = map->source_count;
    if (read_side(parser, json_object_get(value, to), rule, &rule->to, err) < 0)
        return error_wrap(err, "\"%s\"", to);
    rule->shape = json_object_get(value, "shape");
    if (rule->shape && read_shape(map, rule, err) < 0)
        return error_wrap(err, "\"shape\"");
    if (rule->part_count == 0 && !rule->shape)
        rule->part_count = rule->from.name_count > 1 ? rule->from.name_count : rule->to.name_count;
    if (rule->part_count == 0)
        rule->part_count = 1;
    if (check_side(rule, &rule->from, err) < 0 || check_side(rule, &rule->to, err) < 0 ||
        check_spellings(parser, rule, first, err) < 0)
        return -1;
    map->source_count = taken; /* The other side's spellings only had to be checked. */
    return 0;
}

static int read_table(const json_t *document, const char *key, size_t most, const json_t **out,
                      struct error *err)
{
    *out = json_object_get(document, key);
    if (*out && (!json_is_object(*out) || json_object_size(*out) > most))
        return refuse(err, "\"%s\" is an object of up to %zu entries", key, most);
    return 0;
}

static int check_tables(struct map_rules *map, struct error *err)
{
    const json_t *tables[] = {map->scope.counts, map->scope.sizes}, *ignored;
    const char *key;
    json_t *value;

    for (size_t i = 0; i < 2; i++) {
        json_object_foreach ((json_t *)tables[i], key, value)
            if (read_formula(map, tables[i], key, &ignored, err) < 0)
                return -1;
    }
    json_object_foreach ((json_t *)map->scope.switches, key, value)
        if (json_is_object(value) || json_is_array(value) || json_is_real(value))
            return refuse(err, "switch '%.100s' must be a boolean, a whole number, text or null",
                          key);
    if (map->refusals && !json_is_array(map->refusals))
        return refuse(err, "\"refuse\" is a list");
    for (size_t i = 0; i < json_array_size(map->refusals); i++) {
        value = json_array_get(map->refusals, i);
        if (json_object_size(value) != 2 || !json_object_get(value, "when") ||
            !json_is_string(json_object_get(value, "because")))
            return refuse(err, "each entry of \"refuse\" has a \"when\" and a \"because\"");
        if (read_formula(map, value, "when", &ignored, err) < 0)
            return -1;
    }
    if (map->prefixes &&
        (!json_is_array(map->prefixes) || json_array_size(map->prefixes) > PATTERN_INDICES_MAX))
        return refuse(err, "\"prefixes\" is a list of up to %d texts", PATTERN_INDICES_MAX);
    for (size_t i = 0; i < json_array_size(map->prefixes); i++) {
        if (!json_is_string(json_array_get(map->prefixes, i)))
            return refuse(err, "each of the \"prefixes\" must be text");
    }
    return 0;
}

static int read_document(struct map_rules *map, struct error *err)
{
    static const char *const keys[] = {"rules",    "counts",  "sizes",  "switches",
                                       "settings", "refuse",  "others", "prefixes",
                                       "reverse",  "missing", NULL};
    json_t *document = map->document, *list = json_object_get(document, "rules");
    struct map_parser parser = {.map = map};
    struct map_rule *rules;
    const char *others, *missing;

    map->refusals = json_object_get(document, "refuse");
    map->prefixes = json_object_get(document, "prefixes");
    if (check_keys(document, keys, err) < 0 ||
        read_flag(document, "reverse", &map->scope.reverse, err) < 0 ||
        read_choice(document, "others", "keep", "refuse", &others, err) < 0 ||
        read_choice(document, "missing", "allow", "refuse", &missing, err) < 0 ||
        read_choice(document, "settings", "mindformers", "megatron", &map->settings, err) < 0 ||
        read_table(document, "counts", PATTERN_INDICES_MAX, &map->scope.counts, err) < 0 ||
        read_table(document, "sizes", MAP_NAMES_MAX, &map->scope.sizes, err) < 0 ||
        read_table(document, "switches", MAP_PARTS_MAX, &map->scope.switches, err) < 0 ||
        check_tables(map, err) < 0)
        return -1;
    map->strict = others && strcmp(others, "refuse") == 0;
    map->complete = missing && strcmp(missing, "refuse") == 0;
    map->rule_count = json_array_size(list);
    if (map->rule_count > MAP_NAMES_MAX)
        return error_set(err, ERROR_TOO_LARGE, "a name map has at most %d rules", MAP_NAMES_MAX);
    map->rules = rules = arena_alloc(&map->arena, map->rule_count, sizeof *rules, err);
    if (!rules)
        return -1;
    for (size_t i = 0; i < map->rule_count; i++) {
        if (read_rule(&parser, json_array_get(list, i), &rules[i], err) < 0)
            return error_wrap(err, "rule %zu", i + 1);
    }
    map->sources = parser.sources;
    return 0;
}

int map_rules_parse(json_t *document, struct map_rules **out, struct error *err)
{
    struct map_rules *map = mem_alloc(1, sizeof *map, err);

    if (!map)
        return -1;
    map->document = json_incref(document);
    if (read_document(map, err) < 0) {
        map_rules_free(map);
        return -1;
    }
    *out = map;
    return 0;
}

void map_rules_free(struct map_rules *map)
{
    if (!map)
        return;
    json_decref(map->document);
    arena_release(&map->arena);
    mem_free(map);
}
