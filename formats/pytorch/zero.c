#include "formats/pytorch/zero.h"

#include "base/limits.h"
#include "formats/pytorch/parallelism.h"

#define OPTIMIZER "optimizer_state_dict"
#define BASE_OPTIMIZER "base_optimizer_state"

static int refuse_key(const char *key, struct error *err)
{
    return error_set(err, ERROR_BAD_FORMAT, "its %s is missing, or is not as ZeRO writes it", key);
}

static int refuse_parallelism(const char *kind, struct error *err)
{
    return error_set(err, ERROR_IMPOSSIBLE,
                     "it was saved with %s parallelism, and does not say how that cut the tensors",
                     kind);
}

static bool is_absent(const struct pickle_value *value)
{
    return !value || pickle_is_none(value);
}

/* Stages 1 and 2 give a count for each group. Those of experts may have fewer ranks. */
static int read_ranks(const struct pickle_value *counts, uint32_t *out, struct error *err)
{
    uint64_t ranks = 0, other;

    if (!pickle_u64(pickle_length(counts) > 0 ? pickle_item(counts, 0) : counts, &ranks) ||
        ranks == 0 || ranks > LIMIT_RANKS)
        return refuse_key("partition_count", err);
    for (size_t i = 1; i < pickle_length(counts); i++) {
        if (!pickle_u64(pickle_item(counts, i), &other) || other != ranks)
            return refuse_parallelism("expert", err);
    }
    *out = (uint32_t)ranks;
    return 0;
}

/* DeepSpeed's optimizers count in each parameter's state, and Apex's in each group. */
static int64_t read_step(const struct pickle_value *base)
{
    const struct pickle_value *state = pickle_pair_value(pickle_get(base, "state"), 0);
    const struct pickle_value *group = pickle_item(pickle_get(base, "param_groups"), 0);
    int64_t step;

    return pickle_int(pickle_get(state, "step"), &step) ||
                   pickle_int(pickle_get(group, "step"), &step)
               ? step
               : -1;
}

int zero_read_optimizer(const struct pickle *optimizer, struct zero_state *out, struct error *err)
{
    const struct pickle_value *dict = pickle_get(optimizer->root, OPTIMIZER);
    const struct pickle_value *stage = pickle_get(dict, "zero_stage");
    uint64_t number = 0;

    /* It is an enum, and was an integer in early releases. */
    if ((!pickle_u64(stage, &number) && !pickle_u64(pickle_argument(stage, 0), &number)) ||
        number < 1 || number > 3)
        return refuse_key("zero_stage", err);
    *out = (struct zero_state){
        .partitions_parameters = number == 3,
        .flat_prefix = number == 3 ? OPTIMIZER ".fp32_flat_groups."
                                   : OPTIMIZER ".single_partition_of_fp32_groups.",
        .step = read_step(pickle_get(dict, number == 3 ? OPTIMIZER : BASE_OPTIMIZER)),
        .step_name = number == 3 ? OPTIMIZER "." OPTIMIZER ".state.0.step"
                                 : OPTIMIZER "." BASE_OPTIMIZER ".state.0.step",
    };
    return read_ranks(pickle_get(dict, "partition_count"), &out->ranks, err);
}

static bool is_dict(const struct pickle_value *value)
{
    return (value && value->kind == PICKLE_DICT) || pickle_is_a(value, "collections.OrderedDict");
}

static int read_group(const struct pickle_value *shapes, const char *key, struct arena *arena,
                      struct zero_group *out, struct error *err)
{
    if (!is_dict(shapes))
        return refuse_key(key, err);
    out->count = pickle_pair_count(shapes);
    out->parameters = arena_alloc(arena, out->count, sizeof *out->parameters, err);
    for (size_t i = 0; out->parameters && i < out->count; i++) {
        struct zero_parameter *parameter = &out->parameters[i];
        uint64_t dims[LIMIT_DIMS];
        struct shape shape;

        parameter->name = pickle_text(pickle_pair_key(shapes, i));
        if (!parameter->name || !pickle_shape(pickle_pair_value(shapes, i), dims, &shape) ||
            !shape_elements(shape, &parameter->elements))
            return refuse_key(key, err);
        if (shape_copy(shape, arena, &parameter->shape, err) < 0)
            return -1;
    }
    return out->parameters ? 0 : -1;
}

static int read_paddings(const struct pickle_value *paddings, struct zero_group *group,
                         struct error *err)
{
    bool fits = pickle_length(paddings) == group->count;

    for (size_t i = 0; fits && i < group->count; i++)
        fits = pickle_u64(pickle_item(paddings, i), &group->parameters[i].padding);
    return fits ? 0 : refuse_key("param_alignment_paddings", err);
}

static int read_groups(const struct pickle_value *shapes, const struct pickle_value *paddings,
                       struct arena *arena, struct zero_state *state, struct error *err)
{
    size_t total = 0;

    state->group_count = pickle_length(shapes);
    if (state->group_count == 0)
        return refuse_key("param_shapes", err);
    state->groups = arena_alloc(arena, state->group_count, sizeof *state->groups, err);
    for (size_t i = 0; state->groups && i < state->group_count; i++) {
        /* A pickle can repeat one large group at little cost to itself. */
        total += pickle_pair_count(pickle_item(shapes, i));
        if (total > LIMIT_TENSORS)
            return error_set(err, ERROR_TOO_LARGE, "it lists more than %d parameters",
                             LIMIT_TENSORS);
        if (read_group(pickle_item(shapes, i), "param_shapes", arena, &state->groups[i], err) < 0 ||
            (!state->partitions_parameters && !is_absent(paddings) &&
             read_paddings(pickle_item(paddings, i), &state->groups[i], err) < 0))
            return -1;
    }
    return state->groups ? 0 : -1;
}

static int read_buffers(const struct pickle_value *names, struct arena *arena,
                        struct zero_state *state, struct error *err)
{
    if (is_absent(names))
        return refuse_key("buffer_names", err);
    state->buffer_count = pickle_length(names);
    state->buffers = arena_alloc(arena, state->buffer_count, sizeof *state->buffers, err);
    for (size_t i = 0; state->buffers && i < state->buffer_count; i++) {
        if (!(state->buffers[i] = pickle_text(pickle_item(names, i))))
            return refuse_key("buffer_names", err);
    }
    return state->buffers ? 0 : -1;
}

static int read_aliases(const struct pickle_value *shared, struct arena *arena,
                        struct zero_state *state, struct error *err)
{
    if (!is_dict(shared))
        return refuse_key("shared_params", err);
    state->alias_count = pickle_pair_count(shared);
    state->aliases = arena_alloc(arena, state->alias_count, sizeof *state->aliases, err);
    for (size_t i = 0; state->aliases && i < state->alias_count; i++) {
        state->aliases[i] = (struct zero_alias){pickle_text(pickle_pair_key(shared, i)),
                                                pickle_text(pickle_pair_value(shared, i))};
        if (!state->aliases[i].name || !state->aliases[i].target)
            return refuse_key("shared_params", err);
    }
    return state->aliases ? 0 : -1;
}

int zero_read_model(const struct pickle *optimizer, const struct pickle *model, struct arena *arena,
                    struct zero_state *state, struct error *err)
{
    const struct pickle_value *root = model->root;
    const struct pickle_value *frozen = pickle_get(root, "frozen_param_shapes");
    const struct pickle_value *paddings =
        pickle_get(pickle_get(optimizer->root, OPTIMIZER), "param_alignment_paddings");
    const char *parallelism = parallelism_stated(root);

    if (parallelism)
        return refuse_parallelism(parallelism, err);
    state->lists_frozen = !is_absent(frozen);
    if (!pickle_int(pickle_get(root, "global_steps"), &state->model_step))
        state->model_step = -1;
    if (read_groups(pickle_get(root, "param_shapes"), paddings, arena, state, err) < 0 ||
        (state->lists_frozen &&
         read_group(frozen, "frozen_param_shapes", arena, &state->frozen, err) < 0) ||
        read_buffers(pickle_get(root, "buffer_names"), arena, state, err) < 0)
        return -1;
    return read_aliases(pickle_get(root, "shared_params"), arena, state, err);
}
