#include "layouts/name_map.h"

#include <assert.h>
#include <string.h>

#include "base/glob.h"
#include "base/glob_index.h"
#include "base/json.h"
#include "base/mem.h"
#include "base/table.h"
#include "base/text.h"
#include "layouts/kind.h"
#include "layouts/maps/rules.h"

enum { LIMIT_PATTERNS = 100000 };

struct name_rule {
    const char *from, *to;
};

struct name_map {
    struct map_rules *with_rules; /* If it is set, nothing else is. */
    struct arena arena;
    struct name_rule *rules;
    size_t count;
    struct table exact; /* From a key with no star to its rule. */
    size_t *patterns;   /* The other rules. */
    size_t pattern_count;
    struct glob_index index; /* Of their keys. */
};

static int add_rule(struct name_map *map, const char *from, const json_t *value, struct error *err)
{
    const char *to = json_string_value(value);
    struct name_rule *rule = &map->rules[map->count];
    size_t stars = glob_star_count(from);

    if (!to || !*to)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the new name must be a string that is not empty; to move rows, write the "
                         "map as {\"rules\": [...]}");
    if (layout_check_name(to, err) < 0 || (stars > 0 && glob_check(from, err) < 0))
        return -1;
    if (glob_star_count(to) > stars)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the new name '%.300s' has more stars than the key has to fill them", to);
    if (stars > 0 && map->pattern_count == LIMIT_PATTERNS)
        return error_set(err, ERROR_TOO_LARGE, "a name map has at most %d keys with a star",
                         LIMIT_PATTERNS);
    rule->from = arena_strdup(&map->arena, from, err);
    rule->to = arena_strdup(&map->arena, to, err);
    if (!rule->from || !rule->to)
        return -1;
    if (stars > 0)
        map->patterns[map->pattern_count++] = map->count;
    else if (table_put_text(&map->exact, rule->from, map->count, err) < 0)
        return -1;
    map->count++;
    return 0;
}

static int index_patterns(struct name_map *map, struct error *err)
{
    const char **keys = arena_alloc(&map->arena, map->pattern_count, sizeof *keys, err);

    if (!keys)
        return -1;
    for (size_t i = 0; i < map->pattern_count; i++)
        keys[i] = map->rules[map->patterns[i]].from;
    return glob_index_build(keys, map->pattern_count, &map->arena, &map->index, err);
}

static int read_rules(struct name_map *map, json_t *document, struct error *err)
{
    size_t count = json_object_size(document);
    const char *from;
    json_t *to;

    if (!json_is_object(document))
        return error_set(err, ERROR_BAD_FORMAT,
                         "a name map is a JSON object from stored names to new names");
    if (json_is_array(json_object_get(document, "rules")))
        return map_rules_parse(document, &map->with_rules, err);
    map->rules = arena_alloc(&map->arena, count, sizeof *map->rules, err);
    map->patterns = arena_alloc(&map->arena, count, sizeof *map->patterns, err);
    if (!map->rules || !map->patterns)
        return -1;
    json_object_foreach (document, from, to)
        if (add_rule(map, from, to, err) < 0)
            return error_wrap(err, "key '%.300s'", from);
    return index_patterns(map, err);
}

int name_map_parse(struct bytes body, struct name_map **out, struct error *err)
{
    struct name_map *map;
    json_t *document;
    int rc;

    if (json_parse(body, &document, err) < 0)
        return -1;
    map = mem_alloc(1, sizeof *map, err);
    rc = map ? read_rules(map, document, err) : -1;
    json_decref(document);
    if (rc == 0)
        *out = map;
    else
        name_map_free(map);
    return rc;
}

void name_map_free(struct name_map *map)
{
    if (!map)
        return;
    map_rules_free(map->with_rules);
    table_release(&map->exact);
    arena_release(&map->arena);
    mem_free(map);
}

size_t name_map_rule_count(const struct name_map *map)
{
    return map->with_rules ? map->with_rules->rule_count : map->count;
}

const struct map_rules *name_map_rules(const struct name_map *map)
{
    return map->with_rules;
}

/* The rule's index, or the number of rules. */
static size_t find_rule(const struct name_map *map, const char *name, struct glob_captures *stars)
{
    size_t index;

    stars->count = 0;
    if (table_get_text(&map->exact, name, &index))
        return index;
    index = glob_index_find(map->index, name);
    if (index == GLOB_INDEX_NONE)
        return map->count;
    glob_capture(map->rules[map->patterns[index]].from, name, stars);
    return map->patterns[index];
}

static int take_name(const char *name, const char *renamed, const char **out, struct error *err)
{
    if (!*renamed || strlen(renamed) > LIMIT_TENSOR_NAME)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "the name map gives '%.300s' a name that is empty or longer than %d bytes",
                         name, LIMIT_TENSOR_NAME);
    *out = strcmp(renamed, name) == 0 ? name : renamed;
    return 0;
}

static int fill_stars(const char *to, const char *name, const struct glob_captures *stars,
                      struct arena *arena, const char **out, struct error *err)
{
    char *text = arena_alloc(arena, strlen(to) + strlen(name) + 1, 1, err);
    size_t used = 0, star = 0;

    if (!text)
        return -1;
    for (; *to; to++) {
        if (*to == '*') {
            assert(star < stars->count);
            memcpy(text + used, name + stars->spans[star].start, stars->spans[star].size);
            used += stars->spans[star++].size;
        } else {
            text[used++] = *to;
        }
    }
    return take_name(name, text, out, err);
}

/* Puts the weight's new name in the place of its old one. */
static int rename_state(const char *name, struct role role, const char *weight, struct arena *arena,
                        const char **out, struct error *err)
{
    const char *renamed;

    if (role.weight_scope && text_starts_with(weight, role.weight_scope))
        weight += strlen(role.weight_scope);
    renamed = arena_format(arena, err, "%.*s%s%s", (int)role.weight_start, name, weight,
                           name + role.weight_start + role.weight_size);
    if (!renamed)
        return -1;
    return take_name(name, renamed, out, err);
}

/* An optimizer's own state_dict() numbers the weights, as in "state.8.exp_avg". */
static bool numbers_its_weight(const char *name, struct role role, struct role_lookup model)
{
    static const char group[] = "state.";
    size_t end = role.weight_start + role.weight_size, start = end;

    while (start > 0 && name[start - 1] >= '0' && name[start - 1] <= '9')
        start--;
    return start < end && start >= strlen(group) &&
           text_starts_with(name + start - strlen(group), group) && !role.weight_scope &&
           !(model.exists &&
             model.exists(model.context, name + role.weight_start, role.weight_size));
}

const char *name_map_weight_of(const char *name, struct role role, struct role_lookup model,
                               char text[ROLE_NAME_SIZE])
{
    return numbers_its_weight(name, role, model) ? NULL : role_weight_name(role, name, text);
}

/* Sets *rule as find_rule does. */
static int rename_one(const struct name_map *map, const char *name, struct role_lookup model,
                      struct arena *arena, const char **out, size_t *rule, struct error *err)
{
    struct role role = role_of(name, model);
    char text[ROLE_NAME_SIZE];
    const char *weight = name_map_weight_of(name, role, model, text);
    struct glob_captures stars;
    const char *renamed = weight;

    *out = name;
    *rule = find_rule(map, name, &stars);
    if (*rule < map->count && !(weight && glob_match(map->rules[*rule].from, weight)))
        return fill_stars(map->rules[*rule].to, name, &stars, arena, out, err);
    if (weight)
        *rule = find_rule(map, weight, &stars);
    if (!weight || *rule == map->count)
        return 0;
    if (fill_stars(map->rules[*rule].to, weight, &stars, arena, &renamed, err) < 0)
        return -1;
    return rename_state(name, role, renamed, arena, out, err);
}

int name_map_rename(const struct name_map *map, const char *name, struct role_lookup model,
                    struct arena *arena, const char **out, struct error *err)
{
    size_t rule;

    return rename_one(map, name, model, arena, out, &rule, err);
}

int name_map_matches(const struct name_map *map, const char *name, struct role_lookup model,
                     struct arena *arena, bool *out, struct error *err)
{
    const char *renamed;
    size_t rule;

    if (rename_one(map, name, model, arena, &renamed, &rule, err) < 0)
        return -1;
    *out = rule < map->count;
    return 0;
}

static int check_distinct(const char *const *names, const char **renamed, size_t count,
                          struct error *err)
{
    struct table taken = {0};
    size_t other;
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (table_get_text(&taken, renamed[i], &other))
            rc = error_set_code(err, CODE_NAME_CLASH,
                                "the name map would call both '%.250s' and '%.250s' '%.250s'; "
                                "change the map, or leave one out with exclude=",
                                names[other], names[i], renamed[i]);
        else
            rc = table_put_text(&taken, renamed[i], i, err);
    }
    table_release(&taken);
    return rc;
}

int name_map_apply(const struct name_map *map, const char *const *names, size_t count,
                   struct role_lookup model, struct arena *arena, struct renaming *out,
                   struct error *err)
{
    const char **renamed = arena_alloc(arena, count, sizeof *renamed, err);
    const char **unused = arena_alloc(arena, map->count, sizeof *unused, err);
    bool *used = arena_alloc(arena, map->count + 1, sizeof *used, err);
    size_t unused_count = 0;

    if (!renamed || !unused || !used)
        return -1;
    for (size_t i = 0; i < count; i++) {
        size_t rule;

        if (rename_one(map, names[i], model, arena, &renamed[i], &rule, err) < 0)
            return -1;
        used[rule] = true;
    }
    for (size_t rule = 0; rule < map->count; rule++) {
        if (used[rule])
            continue;
        unused[unused_count] = arena_strdup(arena, map->rules[rule].from, err);
        if (!unused[unused_count++])
            return -1;
    }
    if (check_distinct(names, renamed, count, err) < 0)
        return -1;
    *out = (struct renaming){renamed, unused, unused_count};
    return 0;
}
