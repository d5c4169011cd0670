#include "layouts/maps/apply.h"

#include <string.h>

#include "base/mem.h"
#include "base/text.h"
#include "layouts/maps/completeness.h"
#include "layouts/maps/packing.h"

/* Of all the tensors together. */
enum { PARTS_MAX = 4 * LIMIT_TENSORS };

/* A tensor of the result, while its parts come in. */
struct map_target {
    const char *name, *weight;
    const char *first; /* The stored name of the first tensor that gave it a part. */
    const struct pattern *spelling;
    struct map_packing packing; /* With no rule for a tensor that keeps its name. */
    const struct expr **parts;
    bool is_copy; /* It is one tensor as it is, which is parts[0]. */
};

struct applier {
    struct matching matching;
    struct completeness completeness;
    struct arena *arena, *scratch;
    struct map_target *targets;
    size_t count, capacity;
    struct table by_name;
    struct table
        moved; /* From the names of weights that move, and their modules, to their place. */
    uint64_t part_count;
    bool *used; /* For each rule. */
    struct map_order *orders;
    size_t order_count, order_capacity;
    struct table ordered;
    struct buffer text;
};

static int note_order(struct applier *a, const struct pattern *spelling,
                      const struct map_packing *packing, const struct expr *const *parts,
                      struct error *err)
{
    const char *order = packing_order(packing, parts);

    if (!order || table_get_text(&a->ordered, spelling->text, NULL))
        return 0;
    if (arena_reserve(a->arena, &a->orders, &a->order_capacity, a->order_count + 1,
                      sizeof *a->orders, err) < 0)
        return -1;
    a->orders[a->order_count++] = (struct map_order){spelling->text, order};
    return table_put_text(&a->ordered, spelling->text, 0, err);
}

static const struct expr **new_parts(struct applier *a, uint64_t count, struct error *err)
{
    a->part_count += count;
    if (a->part_count <= PARTS_MAX)
        return arena_alloc(a->scratch, count, sizeof(const struct expr *), err);
    error_record(err, CODE_IMPOSSIBLE, "the name map would handle more than %d parts", PARTS_MAX);
    return NULL;
}

static uint64_t parts_in(const struct map_packing *packing)
{
    return packing->block_count * packing->part_count;
}

/* Puts a part in its place, in a tensor that is made if it is new. `wanted` borrows its names. */
static int give_part(struct applier *a, struct map_target wanted, uint64_t place,
                     const struct expr *part, struct error *err)
{
    struct map_target *target;
    size_t index = a->count;

    if (!table_get_text(&a->by_name, wanted.name, &index)) {
        if (!*wanted.name || strlen(wanted.name) > LIMIT_TENSOR_NAME || a->count == LIMIT_TENSORS)
            return error_set(err, ERROR_IMPOSSIBLE,
                             "its new name is empty or longer than %d bytes, or the name map gives "
                             "more than %d tensors",
                             LIMIT_TENSOR_NAME, LIMIT_TENSORS);
        if (!(wanted.name = arena_strdup(a->arena, wanted.name, err)) ||
            (wanted.weight && !(wanted.weight = arena_strdup(a->arena, wanted.weight, err))) ||
            !(wanted.parts = new_parts(a, wanted.is_copy ? 1 : parts_in(&wanted.packing), err)) ||
            mem_reserve(&a->targets, &a->capacity, a->count + 1, sizeof wanted, err) < 0 ||
            table_put_text(&a->by_name, wanted.name, index, err) < 0)
            return -1;
        a->targets[a->count++] = wanted;
    }
    target = &a->targets[index];
    if (target->spelling != wanted.spelling || target->is_copy != wanted.is_copy ||
        (!wanted.is_copy && (parts_in(&target->packing) <= place || target->parts[place])))
        return error_set_code(err, CODE_NAME_CLASH,
                              "the name map would make '%.250s' of both it and '%.250s'; change "
                              "the map, or leave one out with exclude=",
                              wanted.name, target->first);
    if (!wanted.is_copy || !target->parts[0])
        target->parts[wanted.is_copy ? 0 : place] = part;
    return 0;
}

/* Sets the target's names, in a->text. State keeps what stands around its weight's name. */
static int name_target(struct applier *a, const char *stored, const struct rule_match *found,
                       struct map_target *target, struct error *err)
{
    const struct role role = found->role;
    const char *scope = role.weight_scope ? role.weight_scope : "";
    char weight[ROLE_NAME_SIZE];

    buffer_clear(&a->text);
    if (pattern_fill(target->spelling, &found->match, &a->text, err) < 0)
        return -1;

    size_t size = a->text.size;

    if (found->follows && size < sizeof weight) {
        memcpy(weight, buffer_text(&a->text), size + 1);
        if (buffer_append(&a->text, "", 1, err) < 0 ||
            buffer_printf(&a->text, err, "%.*s%s%s", (int)role.weight_start, stored,
                          weight + (text_starts_with(weight, scope) ? strlen(scope) : 0),
                          stored + role.weight_start + role.weight_size) < 0)
            return -1;
        target->weight = buffer_text(&a->text);
    }
    target->name = buffer_text(&a->text) + (target->weight ? size + 1 : 0);
    return 0;
}

static int init_target(const struct applier *a, const struct rule_match *found, size_t part,
                       struct map_target *out, struct error *err)
{
    const struct map_rule *rule = found->source->rule;
    size_t place = rule->to.name_count > 1 ? part : 0;

    *out = (struct map_target){.spelling = &rule->to.names[place]};
    return packing_init(&out->packing, rule, &rule->to, place, out->spelling, a->matching.counts,
                        &found->scope, err);
}

/* With no parts, each of the new names gets the tensor as it is. */
static int deal_parts(struct applier *a, const struct named_expr *tensor, struct rule_match *found,
                      const struct map_packing *packing, const struct expr *const *parts,
                      struct error *err)
{
    for (uint64_t i = 0; i < parts_in(packing); i++) {
        size_t part = packing->first_part + i % packing->part_count;
        struct map_target target;
        uint64_t place;

        packing_indices_of(packing, i / packing->part_count, found->match.indices);
        if (init_target(a, found, part, &target, err) < 0 ||
            name_target(a, tensor->name, found, &target, err) < 0)
            return -1;
        target.first = tensor->name;
        target.is_copy = !parts && packing_moves(&target.packing);
        place =
            packing_block_of(&target.packing, found->match.indices) * target.packing.part_count +
            part - target.packing.first_part;
        if (give_part(a, target, place, parts ? parts[i] : tensor->expr, err) < 0)
            return -1;
    }
    return 0;
}

/* Whether optimizer state has something else than a value for each element of its weight. */
static bool has_own_shape(const struct applier *a, const struct expr *state,
                          const struct rule_match *found)
{
    const struct expr *weight = NULL;
    size_t index;

    if (table_get_text(&a->matching.names, found->weight, &index))
        weight = a->matching.request->tensors[index].expr;
    if (weight)
        return !shape_equal(weight->type.shape, state->type.shape);
    return found->role.factor != ROLE_UNFACTORED || tensor_is_value(&state->type);
}

static int note_moved(struct applier *a, size_t index, struct error *err)
{
    const char *name = a->matching.request->tensors[index].name;

    if (text_ends_with(name, ".weight") &&
        table_put(&a->moved, name, strlen(name) - strlen("weight"), index, err) < 0)
        return -1;
    return table_put_text(&a->moved, name, index, err);
}

static int take_tensor(struct applier *a, size_t index, struct rule_match *found, struct error *err)
{
    const struct named_expr *tensor = &a->matching.request->tensors[index];
    const struct map_source *source = found->source;
    const struct expr **parts;
    struct map_target first;
    struct map_packing packing;

    if (packing_init(&packing, source->rule, &source->rule->from, source->place, &source->pattern,
                     a->matching.counts, &found->scope, err) < 0 ||
        init_target(a, found, source->place, &first, err) < 0)
        return -1;

    bool moves = packing_moves(&packing) || packing_moves(&first.packing);

    if (found->follows && has_own_shape(a, tensor->expr, found)) {
        if (moves && !tensor_is_value(&tensor->expr->type))
            return error_set(err, ERROR_IMPOSSIBLE,
                             "this optimizer state has another shape than its weight, so it cannot "
                             "move with it; leave it out with exclude=");
        return deal_parts(a, tensor, found, &packing, NULL, err);
    }
    parts = new_parts(a, parts_in(&packing), err);
    if (!parts)
        return -1;
    if (packing_take_apart(&packing, tensor->expr, &found->scope, a->arena, parts, err) < 0)
        return -1;
    if (note_order(a, &source->pattern, &packing, parts, err) < 0 ||
        (moves && !found->follows && note_moved(a, index, err) < 0))
        return -1;
    return deal_parts(a, tensor, found, &packing, parts, err);
}

static int keep_tensor(struct applier *a, const struct named_expr *tensor,
                       const struct rule_match *found, struct error *err)
{
    struct map_target target = {.name = tensor->name, .first = tensor->name};
    const struct tensor described = named_expr_tensor(tensor);
    struct role role = role_of_tensor(&described, role_lookup_in(&a->matching.names));

    if (a->matching.request->map->strict && role.kind == ROLE_QUANTIZATION)
        return error_set_code(err, CODE_UNKNOWN_QUANTIZATION,
                              "it is a quantization scale, which the name map cannot move with its "
                              "weight; map the model from before it was quantized");
    if (a->matching.request->map->strict && !role_is_state(role) && !tensor_is_value(&described))
        return error_set_code(err, CODE_UNKNOWN_TENSOR,
                              "the name map has no rule for it in a model of this config; check "
                              "name_map= and config=, or leave it out with exclude=");
    target.weight = found->follows ? found->weight : NULL;
    target.packing = (struct map_packing){.part_count = 1, .block_count = 1};
    return give_part(a, target, 0, tensor->expr, err);
}

static int map_tensor(struct applier *a, size_t index, struct error *err)
{
    const struct map_request *request = a->matching.request;
    const struct named_expr *tensor = &request->tensors[index];
    struct rule_match found;

    if (matching_find(&a->matching, tensor->name, &found, err) < 0 ||
        (!request->lenient && completeness_note(&a->completeness, &a->matching, &found, err) < 0))
        return -1;
    if (found.source && found.source->rule->refusal)
        return error_set(err, ERROR_IMPOSSIBLE, "%.600s", found.source->rule->refusal);
    if (found.source)
        a->used[found.source->rule - request->map->rules] = true;
    if (!tensor->expr || (found.source && found.source->rule->to.name_count == 0))
        return 0;
    return found.source ? take_tensor(a, index, &found, err) : keep_tensor(a, tensor, &found, err);
}

/* A bias or a scale that stayed as it was would no longer belong to its weight's rows. */
static int check_left_behind(struct applier *a, const struct named_expr *tensor, struct error *err)
{
    const char *name = tensor->name, *weight;
    struct pattern_match ignored;
    struct rule_match found;
    size_t index = SIZE_MAX;

    if (!tensor->expr || table_get_text(&a->moved, name, NULL))
        return 0;
    for (size_t end = 0; name[end] && index == SIZE_MAX; end++) {
        if ((name[end] == '.' || name[end] == '_') && !table_get(&a->moved, name, end, &index))
            table_get(&a->moved, name, end + 1, &index);
    }
    if (index == SIZE_MAX)
        return 0;
    weight = a->matching.request->tensors[index].name;
    if (matching_find(&a->matching, name, &found, err) < 0)
        return -1;
    if (role_is_state(found.role) ||
        (found.source && !pattern_match(&found.source->pattern, weight, &ignored)))
        return 0;
    return error_set(err, ERROR_IMPOSSIBLE,
                     "the name map moves the rows of \"%.300s\" but has no rule for \"%.300s\", "
                     "which belongs to it; add one, or leave it out with exclude=",
                     weight, name);
}

/* Names the stored tensor that would have given a part. */
static int refuse_missing(struct applier *a, const struct map_target *target, uint64_t place,
                          struct error *err)
{
    const struct map_packing *packing = &target->packing;
    const struct map_side *from = &packing->rule->from;
    size_t part = packing->first_part + place % packing->part_count;
    struct map_target lacking = {.spelling = &from->names[from->name_count > 1 ? part : 0]};
    struct rule_match found;

    if (matching_find(&a->matching, target->first, &found, err) < 0)
        return -1;
    packing_indices_of(packing, place / packing->part_count, found.match.indices);
    if (name_target(a, target->first, &found, &lacking, err) < 0)
        return -1;
    return error_set_code(err, CODE_MISSING_TENSOR,
                          "it needs \"%.300s\", which the model lacks or the filters leave out",
                          lacking.name);
}

static int finish_target(struct applier *a, struct map_target *target, const struct expr **out,
                         struct error *err)
{
    const struct map_packing *packing = &target->packing;

    *out = target->parts[0];
    if (target->is_copy || !packing->rule)
        return 0;
    for (uint64_t place = 0; place < parts_in(packing); place++) {
        if (!target->parts[place])
            return refuse_missing(a, target, place, err);
    }
    if (note_order(a, target->spelling, packing, target->parts, err) < 0)
        return -1;
    *out = packing_put_together(packing, target->parts, a->arena, err);
    return *out ? 0 : -1;
}

static bool is_fatal(const struct error *err)
{
    return err->kind != ERROR_IMPOSSIBLE && err->kind != ERROR_CONFLICT;
}

static int finish_targets(struct applier *a, struct map_result *result, struct error *err)
{
    struct named_expr *tensors = arena_alloc(a->arena, a->count, sizeof *tensors, err);
    const char **weights = arena_alloc(a->arena, a->count, sizeof *weights, err);

    if (!tensors || !weights)
        return -1;
    for (struct map_target *target = a->targets; result->count < a->count && target; target++) {
        tensors[result->count].name = target->name;
        weights[result->count] = target->weight;
        if (finish_target(a, target, &tensors[result->count].expr, err) == 0)
            result->count++;
        else if (!a->matching.request->lenient || is_fatal(err))
            return error_wrap(err, "tensor \"%.300s\"", target->name);
        else
            a->count--;
    }
    result->tensors = tensors;
    result->weights = weights;
    result->orders = a->orders;
    result->order_count = a->order_count;
    return 0;
}

static int list_unused(const struct applier *a, struct map_result *result, struct error *err)
{
    const struct map_request *request = a->matching.request;
    const struct map_rules *map = request->map;
    const char **unused = arena_alloc(a->arena, map->rule_count, sizeof *unused, err);
    bool applies = map->rule_count == 0 || request->count == 0;

    if (!unused)
        return -1;
    for (size_t i = 0; i < map->rule_count; i++) {
        applies |= a->used[i];
        if (!a->used[i] && map->rules[i].from.name_count > 0)
            unused[result->unused_count++] = map->rules[i].from.names->text;
    }
    result->unused = unused;
    if (!applies)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "no rule of the name map matches any tensor; a rule must match a whole "
                         "stored name such as '%.300s'. Correct the map, or leave out name_map=",
                         request->tensors[0].name);
    return 0;
}

static int apply(struct applier *a, struct map_result *result, struct error *err)
{
    const struct map_request *request = a->matching.request;

    a->used = arena_alloc(a->scratch, request->map->rule_count, sizeof *a->used, err);
    if (!a->used)
        return -1;
    for (size_t i = 0; i < request->count; i++) {
        if (map_tensor(a, i, err) < 0 &&
            (is_fatal(err) || (!request->lenient && request->tensors[i].expr)))
            return error_wrap(err, "tensor \"%.300s\"", request->tensors[i].name);
    }
    for (size_t i = 0; !request->lenient && a->moved.count > 0 && i < request->count; i++) {
        if (check_left_behind(a, &request->tensors[i], err) < 0)
            return -1;
    }
    if (list_unused(a, result, err) < 0 || matching_check_counts(&a->matching, err) < 0 ||
        completeness_check(&a->completeness, &a->matching, err) < 0)
        return -1;
    return finish_targets(a, result, err);
}

int map_apply(const struct map_request *request, struct arena *arena, struct map_result *out,
              struct error *err)
{
    struct arena scratch = {0};
    struct applier a = {.arena = arena, .scratch = &scratch};
    struct map_result result = {0};
    int rc = matching_init(&a.matching, request, err) < 0 ? -1 : apply(&a, &result, err);

    if (rc == 0)
        *out = result;
    matching_release(&a.matching);
    completeness_release(&a.completeness);
    mem_free(a.targets);
    table_release(&a.by_name);
    table_release(&a.moved);
    table_release(&a.ordered);
    buffer_release(&a.text);
    arena_release(&scratch);
    return rc;
}
