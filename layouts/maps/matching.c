#include "layouts/maps/matching.h"

#include <string.h>

#include "base/text.h"
#include "layouts/name_map.h"

int matching_init(struct matching *matching, const struct map_request *request, struct error *err)
{
    const json_t *refusals = request->map->refusals;

    *matching = (struct matching){.request = request, .scope = request->map->scope};
    matching->scope.config = request->config;
    matching->scope.switches = request->switches;
    for (size_t i = 0; i < json_array_size(refusals); i++) {
        const json_t *refusal = json_array_get(refusals, i);
        bool holds;

        if (formula_truth(json_object_get(refusal, "when"), &matching->scope, &holds, err) < 0)
            return -1;
        if (holds)
            return error_set(err, ERROR_IMPOSSIBLE, "the name map does not apply: %.800s",
                             json_string_value(json_object_get(refusal, "because")));
    }
    for (size_t i = 0; i < request->count; i++) {
        if (table_put_text(&matching->names, request->tensors[i].name, i, err) < 0)
            return -1;
    }
    return 0;
}

void matching_release(struct matching *matching)
{
    table_release(&matching->names);
    arena_release(&matching->arena);
}

static bool matches(const struct map_rules *map, const struct map_source *source, const char *name,
                    struct pattern_match *out)
{
    size_t count = map->scope.reverse ? 0 : json_array_size(map->prefixes);

    for (size_t i = 0; i < count; i++) {
        const char *prefix = json_string_value(json_array_get(map->prefixes, i));

        if (text_starts_with(name, prefix) &&
            pattern_match(&source->pattern, name + strlen(prefix), out))
            return true;
    }
    return pattern_match(&source->pattern, name, out);
}

static int find_source(const struct map_rules *map, const char *name, struct rule_match *out,
                       struct error *err)
{
    for (size_t i = 0; i < map->source_count; i++) {
        const json_t *when = map->sources[i].rule->when;
        bool holds = matches(map, &map->sources[i], name, &out->match);

        if (holds && when && formula_truth(when, &out->scope, &holds, err) < 0)
            return -1;
        if (holds) {
            out->source = &map->sources[i];
            return 0;
        }
    }
    out->source = NULL;
    return 0;
}

static int note_index(struct matching *matching, const struct rule_match *found, size_t index,
                      const char *key, const json_t *formula, struct error *err)
{
    uint64_t *count = &matching->counts[index], value = found->match.indices[index];

    if (!matching->seen[index]) {
        if (formula_length(formula, &matching->scope, count, err) < 0)
            return -1;
        if (*count > LIMIT_TENSORS)
            return error_set_code(err, CODE_CONFIG_MISMATCH, "the count of {%.100s} is above %d",
                                  key, LIMIT_TENSORS);
        matching->seen[index] = arena_alloc(&matching->arena, *count, sizeof(bool), err);
        if (!matching->seen[index])
            return -1;
    }
    if (value >= *count)
        return error_set_code(err, CODE_CONFIG_MISMATCH,
                              "its {%.100s} is %lu, but there are only %lu; check config=, or "
                              "leave it out with exclude=",
                              key, value, *count);
    if (found->source->pattern.indices >> index & 1)
        matching->seen[index][value] = true;
    else
        memset(matching->seen[index], true, *count);
    return 0;
}

int matching_find(struct matching *matching, const char *name, struct rule_match *out,
                  struct error *err)
{
    const struct map_rules *map = matching->request->map;
    struct pattern_match ignored;
    const char *weight, *key;
    json_t *formula;
    size_t index = 0;

    out->scope = matching->scope;
    out->scope.indices = out->match.indices;
    out->role = role_of(name, role_lookup_in(&matching->names));
    weight = name_map_weight_of(name, out->role, role_lookup_in(&matching->names), out->weight);
    if (find_source(map, name, out, err) < 0)
        return -1;
    /* A rule that matches the weight too is not the state's own. */
    out->follows = weight && (!out->source || matches(map, out->source, weight, &ignored));
    if (out->follows && find_source(map, weight, out, err) < 0)
        return -1;
    if (!out->source || out->source->rule->to.name_count == 0)
        return 0;
    json_object_foreach ((json_t *)map->scope.counts, key, formula) {
        if (out->source->rule->indices >> index & 1 &&
            note_index(matching, out, index, key, formula, err) < 0)
            return -1;
        index++;
    }
    return 0;
}

int matching_check_counts(const struct matching *matching, struct error *err)
{
    const char *key;
    json_t *formula;
    size_t index = 0;

    json_object_foreach ((json_t *)matching->scope.counts, key, formula) {
        const bool *seen = matching->seen[index];
        const bool *absent = seen ? memchr(seen, false, matching->counts[index]) : NULL;

        if (absent)
            return error_set_code(err, CODE_CONFIG_MISMATCH,
                                  "the name map counts %lu of {%.100s}, but the model has no "
                                  "tensor of number %td; check config=",
                                  matching->counts[index], key, absent - seen);
        index++;
    }
    return 0;
}
