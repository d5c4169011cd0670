#include "checkpoint/plan/tensor_set.h"

#include <assert.h>
#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "checkpoint/catalog/documents.h"
#include "checkpoint/plan/steps.h"

/* A view is these two lists of steps, one after the other. Only the second depends on the rank. */
static plan_step *const choosing_steps[] = {step_filter, step_rename, step_map_rules, NULL};
static plan_step *const rank_steps[] = {step_source_layout, step_layout, step_choose_copies,
                                        step_engine,        step_cast,   NULL};

static void destroy_set(struct cached *cached)
{
    struct tensor_set *set = CACHED_OWNER(cached, struct tensor_set, cached);

    arena_release(&set->arena);
    for (size_t i = 0; i < set->held_count; i++)
        cached_release(set->held[i]);
    model_close(set->model);
    mem_free(set);
}

void tensor_set_hold(struct tensor_set *set, struct cached *value)
{
    assert(set->held_count < sizeof set->held / sizeof(struct cached *));
    cached_retain(value);
    set->held[set->held_count++] = value;
}

int tensor_set_new(const struct view_inputs *inputs, struct tensor_set **out, struct error *err)
{
    struct tensor_set *set = mem_alloc(1, sizeof *set, err);

    if (!set)
        return -1;
    cached_init(&set->cached, destroy_set);
    set->rank = RANK_NONE;
    if (inputs->name_map_document)
        tensor_set_hold(set, &inputs->name_map_document->cached);
    *out = set;
    return 0;
}

int tensor_set_derive(const struct tensor_set *from, struct tensor_set **out, struct error *err)
{
    struct tensor_set *set = mem_alloc(1, sizeof *set, err);

    if (!set)
        return -1;
    /* Only the fields before the arena are copied: other threads may be changing `cached`. */
    memcpy(set, from, offsetof(struct tensor_set, arena));
    cached_init(&set->cached, destroy_set);
    tensor_set_hold(set, (struct cached *)&from->cached);
    *out = set;
    return 0;
}

const struct tensor_set *tensor_set_retain(const struct tensor_set *set)
{
    cached_retain((struct cached *)&set->cached);
    return set;
}

void tensor_set_close(const struct tensor_set *set)
{
    if (set)
        cached_release((struct cached *)&set->cached);
}

size_t tensor_set_uncharged(const struct tensor_set *set)
{
    return set->cached.bytes ? cached_uncharged(&set->cached) : set->arena.bytes;
}

/* Hands over the set, or closes it if a step fails. */
static int run_steps(const struct view_inputs *inputs, plan_step *const *steps,
                     struct tensor_set *set, struct tensor_set **out, struct error *err)
{
    for (; *steps; steps++) {
        if ((*steps)(inputs, set, err) < 0) {
            tensor_set_close(set);
            return -1;
        }
    }
    *out = set;
    return 0;
}

static int list_model(const struct view_inputs *inputs, struct tensor_set *set, struct error *err)
{
    const struct model *model = inputs->model;
    struct named_expr *tensors =
        arena_alloc(&set->arena, model->tensor_count, sizeof *tensors, err);

    if (!tensors)
        return -1;
    for (size_t i = 0; i < model->tensor_count; i++) {
        tensors[i].name = model->tensors[i].tensor.name;
        tensors[i].expr = inputs_stored_expr(inputs, &model->tensors[i], &set->arena, err);
        if (!tensors[i].expr)
            return -1;
    }
    set->tensors = tensors;
    set->count = model->tensor_count;
    set->model = model_retain(model);
    set->origin = model->identity;
    set->stored_names = model_role_lookup(model);
    set->metadata = model->metadata;
    set->metadata_count = model->metadata_count;
    return 0;
}

/* A rank's set before its steps, with all of the chosen tensors. */
static int begin_rank(const struct view_inputs *inputs, int64_t rank, struct tensor_set **out,
                      struct error *err)
{
    if (tensor_set_derive(inputs->chosen, out, err) < 0)
        return -1;
    if (inputs->layout_document)
        tensor_set_hold(*out, &inputs->layout_document->cached);
    (*out)->rank = rank;
    return 0;
}

/* Runs the steps of one rank on some of the chosen tensors. */
static int build_for_rank(const struct view_inputs *inputs, int64_t rank,
                          const struct named_expr *tensors, size_t count, struct tensor_set **out,
                          struct error *err)
{
    struct tensor_set *set;

    if (begin_rank(inputs, rank, &set, err) < 0)
        return -1;
    set->tensors = tensors;
    set->count = count;
    return run_steps(inputs, rank_steps, set, out, err);
}

int tensor_set_build(const struct view_inputs *inputs, const struct holders *holders, int64_t rank,
                     const struct tensor_set **out, struct error *err)
{
    const struct tensor_set *chosen = inputs->chosen;
    struct named_expr *own;
    struct tensor_set *set;
    size_t count = 0;

    for (size_t i = 0; i < chosen->count; i++)
        count += holders_may_hold(holders, rank, i);
    if (begin_rank(inputs, rank, &set, err) < 0)
        return -1;
    if (count < chosen->count) {
        set->tensors = own = arena_alloc(&set->arena, count, sizeof *own, err);
        set->count = 0;
        if (!own) {
            tensor_set_close(set);
            return -1;
        }
        for (size_t i = 0; i < chosen->count; i++) {
            if (holders_may_hold(holders, rank, i))
                own[set->count++] = chosen->tensors[i];
        }
    }
    if (run_steps(inputs, rank_steps, set, &set, err) < 0)
        return -1;
    *out = set;
    return 0;
}

struct set_load {
    const struct view_inputs *inputs;
    int64_t rank;
};

static int hand_over(struct tensor_set *set, struct cached **out)
{
    set->cached.bytes = sizeof *set + set->arena.bytes;
    *out = &set->cached;
    return 0;
}

static int load_chosen(void *context, struct cached **out, struct error *err)
{
    const struct view_inputs *inputs = ((struct set_load *)context)->inputs;
    struct tensor_set *set;

    if (tensor_set_new(inputs, &set, err) < 0)
        return -1;
    if (list_model(inputs, set, err) < 0) {
        tensor_set_close(set);
        return -1;
    }
    return run_steps(inputs, choosing_steps, set, &set, err) < 0 ? -1 : hand_over(set, out);
}

static int load_for_rank(void *context, struct cached **out, struct error *err)
{
    const struct set_load *load = context;
    const struct tensor_set *chosen = load->inputs->chosen;
    struct tensor_set *set;

    if (build_for_rank(load->inputs, load->rank, chosen->tensors, chosen->count, &set, err) < 0)
        return -1;
    return hand_over(set, out);
}

static int open_cached(struct set_load *load, const struct digest *key, cache_load_fn *build,
                       const struct tensor_set **out, struct error *err)
{
    struct cached *cached;

    if (cache_get(load->inputs->store->cache, key, build, load, &cached, err) < 0)
        return -1;
    *out = CACHED_OWNER(cached, struct tensor_set, cached);
    return 0;
}

int tensor_set_open_chosen(const struct view_inputs *inputs, const struct tensor_set **out,
                           struct error *err)
{
    struct digest key = inputs_cache_key(inputs, "chosen tensors", VIEW_STAGE_CHOICE, RANK_NONE);

    return open_cached(&(struct set_load){inputs, RANK_NONE}, &key, load_chosen, out, err);
}

int tensor_set_open(const struct view_inputs *inputs, int64_t rank, const struct tensor_set **out,
                    struct error *err)
{
    struct digest key = inputs_cache_key(inputs, "tensor set", VIEW_STAGE_RANK, rank);

    return open_cached(&(struct set_load){inputs, rank}, &key, load_for_rank, out, err);
}

int tensor_set_build_one(const struct view_inputs *inputs, int64_t rank, const char *name,
                         struct tensor_set **out, struct error *err)
{
    const struct named_expr *found;
    const struct tensor_set *all;
    int rc;

    if (!inputs_rank_renames(inputs)) {
        found = tensor_set_find(inputs->chosen, name);
        return build_for_rank(inputs, rank, found, found != NULL, out, err);
    }
    if (tensor_set_open(inputs, rank, &all, err) < 0)
        return -1;
    rc = tensor_set_derive(all, out, err);
    if (rc == 0) {
        (*out)->tensors = tensor_set_find(all, name);
        (*out)->count = (*out)->tensors != NULL;
    }
    tensor_set_close(all);
    return rc;
}

size_t tensor_set_first_after(const struct tensor_set *set, const char *after)
{
    size_t low = 0, high = set->count;

    while (after && low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(set->tensors[middle].name, after) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct named_expr *tensor_set_find(const struct tensor_set *set, const char *name)
{
    size_t next = tensor_set_first_after(set, name);

    return next > 0 && strcmp(set->tensors[next - 1].name, name) == 0 ? &set->tensors[next - 1]
                                                                      : NULL;
}

struct role tensor_set_role(const struct tensor_set *set, const struct named_expr *tensor)
{
    if (expr_part_count(tensor->expr) == 0)
        return role_of(tensor->name, set->stored_names);

    struct expr_part part = expr_part_at(tensor->expr, 0);
    const struct leaf *leaf = part.leaf;
    struct tensor whole = leaf->source ? leaf->source->tensor : *part.stored;
    struct role role = role_of_tensor(&whole, set->stored_names);
    /* Master weights or an average that a name map puts in their weight's place are the weight. */
    bool replaces_weight =
        role.weight_size == strlen(tensor->name) &&
        memcmp(whole.name + role.weight_start, tensor->name, role.weight_size) == 0;

    if (strcmp(whole.name, tensor->name) == 0)
        return role;
    if (role.kind != ROLE_WEIGHT && !replaces_weight)
        return (struct role){.kind = role.kind};
    whole.name = tensor->name;
    return role_of_tensor(&whole, set->stored_names);
}
