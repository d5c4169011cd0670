#include "layouts/maps/completeness.h"

#include "base/limits.h"

enum { STEPS_MAX = 4 * LIMIT_TENSORS };

static const struct map_side *named_side(const struct map_rules *map, const struct map_rule *rule)
{
    return map->scope.reverse ? &rule->from : &rule->to;
}

/* Steps through all values of the indices in `which`. One that no tensor has stays 0. */
static bool next_indices(const struct matching *matching, unsigned which, uint64_t *indices)
{
    for (size_t i = PATTERN_INDICES_MAX; i-- > 0;) {
        if (!(which >> i & 1))
            continue;
        if (++indices[i] < matching->counts[i])
            return true;
        indices[i] = 0;
    }
    return false;
}

static int spell(struct completeness *completeness, const struct pattern *pattern,
                 const struct pattern_match *match, struct error *err)
{
    if (++completeness->steps > STEPS_MAX)
        return error_set(err, ERROR_IMPOSSIBLE, "the name map would look for more than %d tensors",
                         STEPS_MAX);
    buffer_clear(&completeness->name);
    return pattern_fill(pattern, match, &completeness->name, err);
}

int completeness_note(struct completeness *completeness, const struct matching *matching,
                      const struct rule_match *found, struct error *err)
{
    const struct map_rules *map = matching->request->map;

    if (!map->complete || !found->source || found->follows)
        return 0;

    const struct map_rule *rule = found->source->rule;
    const struct map_side *side = named_side(map, rule);
    const bool is_one_part = rule->from.name_count > 1 && side->name_count > 1;
    struct pattern_match match = found->match;

    for (size_t i = 0; i < side->name_count; i++) {
        const unsigned stacked = side->names[i].indices & ~found->source->pattern.indices;

        if (is_one_part && i != found->source->place)
            continue;
        do {
            const char *name;

            if (spell(completeness, &side->names[i], &match, err) < 0 ||
                !(name =
                      arena_strdup(&completeness->arena, buffer_text(&completeness->name), err)) ||
                table_put_text(&completeness->found, name, 0, err) < 0)
                return -1;
        } while (next_indices(matching, stacked, match.indices));
    }
    return 0;
}

static int check_name(struct completeness *completeness, const struct matching *matching,
                      const struct map_rule *rule, const struct pattern *pattern, struct error *err)
{
    const struct map_request *request = matching->request;
    struct formula_scope scope = matching->scope;
    struct pattern_match match = {0};

    scope.indices = match.indices;
    do {
        bool holds = true, optional = false;
        const char *name;

        if (spell(completeness, pattern, &match, err) < 0)
            return -1;
        name = buffer_text(&completeness->name);
        if (table_get_text(&completeness->found, name, NULL))
            continue;
        if ((rule->when && formula_truth(rule->when, &scope, &holds, err) < 0) ||
            (holds && rule->optional && formula_truth(rule->optional, &scope, &optional, err) < 0))
            return -1;
        if (holds && !optional && !glob_match_any(request->excluded, request->excluded_count, name))
            return error_set_code(err, CODE_MISSING_TENSOR,
                                  "a model of this config has \"%.300s\", and this one has nothing "
                                  "for it; check config=, or do without it with exclude=%.300s",
                                  name, name);
    } while (next_indices(matching, pattern->indices, match.indices));
    return 0;
}

int completeness_check(struct completeness *completeness, const struct matching *matching,
                       struct error *err)
{
    const struct map_rules *map = matching->request->map;

    for (size_t i = 0; completeness->found.count > 0 && i < map->rule_count; i++) {
        const struct map_rule *rule = &map->rules[i];
        const struct map_side *side = named_side(map, rule);

        if (rule->from.name_count == 0 || rule->to.name_count == 0 || side->names->star_count > 0)
            continue;
        for (size_t j = 0; j < side->name_count; j++) {
            if (check_name(completeness, matching, rule, &side->names[j], err) < 0)
                return -1;
        }
    }
    return 0;
}

void completeness_release(struct completeness *completeness)
{
    table_release(&completeness->found);
    arena_release(&completeness->arena);
    buffer_release(&completeness->name);
}
