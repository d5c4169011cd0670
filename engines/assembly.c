#include "engines/assembly.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "engines/shares.h"

/* A stack of experts has the most dimensions: expert, rows, columns. */
enum { MAX_DIMS = 3 };

/* A box inside a weight, counted in stored elements. */
struct expert_box {
    struct interval expert, rows, columns;
};

/* Where one member lies in its source. */
struct source_place {
    size_t source;
    bool stacked;
    uint64_t first_row;
};

static uint64_t span(struct interval interval)
{
    return interval.end - interval.start;
}

static uint64_t stored_length(const struct assembly *assembly, enum length length,
                              enum packing packing)
{
    return div_ceil_u64(assembly->config->lengths[length], assembly->config->packing[packing]);
}

static uint64_t expert_count(const struct assembly *assembly, const struct tensor_spec *spec)
{
    return spec->experts ? assembly->config->lengths[LENGTH_EXPERTS] : 1;
}

/* Lists the box's intervals in the order of the stored dimensions, and returns how many. */
static uint32_t arrange(const struct tensor_spec *spec, bool stacked, struct expert_box box,
                        struct interval out[MAX_DIMS])
{
    bool matrix = spec->module->columns != LENGTH_NONE;
    uint32_t ndim = 0;

    if (stacked)
        out[ndim++] = box.expert;
    if (matrix && spec->form->transposed)
        out[ndim++] = box.columns;
    out[ndim++] = box.rows;
    if (matrix && !spec->form->transposed)
        out[ndim++] = box.columns;
    return ndim;
}

static struct shape box_shape(const struct tensor_spec *spec, bool stacked, struct expert_box box,
                              uint64_t dims[MAX_DIMS])
{
    struct interval intervals[MAX_DIMS];
    uint32_t ndim = arrange(spec, stacked, box, intervals);

    for (uint32_t i = 0; i < ndim; i++)
        dims[i] = span(intervals[i]);
    return (struct shape){ndim, dims};
}

static int use_source(struct assembly *assembly, const struct tensor_spec *spec,
                      const struct source_place *place, uint64_t rows, struct error *err)
{
    uint64_t columns = stored_length(assembly, spec->module->columns, spec->form->columns);
    struct expert_box whole = {{0, expert_count(assembly, spec)}, {0, rows}, {0, columns}};
    uint64_t dims[MAX_DIMS];

    return sources_use(assembly->sources, place->source, spec->form->dtype,
                       box_shape(spec, place->stacked, whole, dims), err);
}

static int place_in_joined(struct assembly *assembly, const struct tensor_spec *spec, size_t member,
                           struct source_place *place, struct error *err)
{
    size_t count = module_member_count(spec->module);
    bool comes_joined = spec->experts || assembly->config->family->stores_joined;
    uint32_t axis = spec->experts || spec->form->transposed ? 1 : 0;
    uint64_t lengths[MODULE_MEMBERS];
    uint64_t rows = 0;

    place->stacked = spec->experts != NULL;
    for (size_t i = 0; i < count; i++) {
        if (i == member)
            place->first_row = rows;
        lengths[i] = stored_length(assembly, spec->module->members[i].rows, spec->form->rows);
        rows += lengths[i];
    }
    if (use_source(assembly, spec, place, rows, err) < 0)
        return -1;
    if (count == 1)
        return 0;
    return sources_check_order(assembly->sources, place->source, axis, lengths, count, comes_joined,
                               err);
}

/* Leaves *found false if the member is missing and the request asks for a list of those. */
static int locate(struct assembly *assembly, const struct tensor_spec *spec, uint64_t expert,
                  size_t member, struct source_place *place, bool *found, struct error *err)
{
    const struct member *entry = &spec->module->members[member];
    const char *joined = spec->module->joined;
    const char *suffix = spec->form->suffix;
    char own[ASSEMBLY_NAME_SIZE];
    char shared[ASSEMBLY_NAME_SIZE] = "";

    if (spec->experts) {
        snprintf(own, sizeof own, "%s%s.%" PRIu64 ".%s.%s", spec->prefix, spec->experts->prefix,
                 expert, entry->name, suffix);
        snprintf(shared, sizeof shared, "%s%s", spec->prefix, joined);
    } else {
        snprintf(own, sizeof own, "%s%s.%s", spec->prefix, entry->name, suffix);
        if (joined)
            snprintf(shared, sizeof shared, "%s%s.%s", spec->prefix, joined, suffix);
    }
    *place = (struct source_place){0};
    *found = true;
    if (sources_find(assembly->sources, own, &place->source))
        return use_source(assembly, spec, place,
                          stored_length(assembly, entry->rows, spec->form->rows), err);
    if (joined && sources_find(assembly->sources, shared, &place->source))
        return place_in_joined(assembly, spec, member, place, err);
    *found = false;
    if (joined && assembly->config->family->stores_joined)
        return member == 0 ? sources_note_missing(assembly->sources, shared, err) : 0;
    return sources_note_missing(assembly->sources, own, err);
}

static struct interval share_of(const struct assembly *assembly, enum length length,
                                enum packing packing, bool cut)
{
    uint64_t per_element = assembly->config->packing[packing];

    if (!cut)
        return (struct interval){0, stored_length(assembly, length, packing)};

    struct interval share =
        shares_of_length(assembly->config, length, assembly->tp, assembly->tensor_rank);

    assert(share.start % per_element == 0 && share.end % per_element == 0);
    return (struct interval){share.start / per_element, share.end / per_element};
}

/* Whether the engine cuts the joined module as one matrix, with no regard to its members. */
static bool cuts_plainly(const struct engine_config *config, const struct tensor_spec *spec)
{
    if (spec->module->cut != SPLIT_ROWS || spec->member_count == 1)
        return false;
    return config->engine == ENGINE_TRANSFORMERS ||
           (spec->module->members[0].rows == LENGTH_INNER &&
            engine_config_has_quirk(config, VLLM_PLAIN_GATE_UP));
}

static struct interval rows_of_plain_cut(const struct assembly *assembly,
                                         const struct module *module, size_t member)
{
    const uint64_t *lengths = assembly->config->lengths;
    uint64_t own = lengths[module->members[member].rows];
    uint64_t first = 0;
    uint64_t total = 0;

    for (size_t i = 0; i < module_member_count(module); i++) {
        if (i == member)
            first = total;
        total += lengths[module->members[i].rows];
    }

    struct interval share = shares_chunk(total, assembly->tp, assembly->tensor_rank);

    return (struct interval){min_u64(max_u64(share.start, first) - first, own),
                             min_u64(max_u64(share.end, first) - first, own)};
}

static struct expert_box share_of_member(const struct assembly *assembly,
                                         const struct tensor_spec *spec, size_t member)
{
    const struct module *module = spec->module;
    struct expert_box box = {
        .rows = share_of(assembly, module->members[member].rows, spec->form->rows,
                         module->cut == SPLIT_ROWS),
        .columns =
            share_of(assembly, module->columns, spec->form->columns, module->cut == SPLIT_COLUMNS),
    };

    if (cuts_plainly(assembly->config, spec))
        box.rows = rows_of_plain_cut(assembly, module, member);
    return box;
}

static const struct expr *select_box(const struct assembly *assembly,
                                     const struct tensor_spec *spec,
                                     const struct source_place *place, struct expert_box box,
                                     struct error *err)
{
    struct interval intervals[MAX_DIMS];
    struct selection_axis axes[MAX_DIMS];

    box.rows.start += place->first_row;
    box.rows.end += place->first_row;

    uint32_t ndim = arrange(spec, place->stacked, box, intervals);

    for (uint32_t i = 0; i < ndim; i++)
        axes[i] = (struct selection_axis){1, &intervals[i]};
    return expr_select(assembly->sources->request->sources[place->source].expr,
                       (struct selection){ndim, axes}, assembly->sources->arena, err);
}

/* A tensor in the making. */
struct partial_tensor {
    const struct expr *members[MODULE_MEMBERS]; /* The shares of the expert in hand. */
    size_t member_count;
    const struct expr **experts; /* Each with its members joined. A plain module has one. */
    size_t expert_count, capacity;
    const struct tensor *first; /* The source that gave the dtype. */
    enum dtype dtype;
    bool incomplete;
};

static int choose_dtype(const struct assembly *assembly, const struct tensor_spec *spec,
                        size_t index, struct partial_tensor *partial, struct error *err)
{
    const struct engine_request *request = assembly->sources->request;
    const struct tensor *source = &request->sources[index].tensor;
    bool cast = request->cast && dtype_is_castable(source->dtype) && !spec->form->never_cast;
    enum dtype dtype = cast ? request->cast : source->dtype;

    if (partial->first && partial->dtype != dtype)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "the engine joins tensors %s and %s, but one is %s and the other %s; "
                         "choose one type with dtype=",
                         partial->first->name, source->name, dtype_name(partial->dtype),
                         dtype_name(dtype));
    partial->first = source;
    partial->dtype = dtype;
    return 0;
}

static int add_part(struct assembly *assembly, const struct tensor_spec *spec, uint64_t expert,
                    size_t member, struct partial_tensor *partial, struct error *err)
{
    struct arena *arena = assembly->sources->arena;
    struct expert_box box = share_of_member(assembly, spec, member);
    struct source_place place;
    bool found = false;

    if (locate(assembly, spec, expert, member, &place, &found, err) < 0 ||
        (found && choose_dtype(assembly, spec, place.source, partial, err) < 0))
        return -1;
    partial->incomplete |= !found;

    if (!found || !spec->held || span(box.rows) == 0)
        return 0;
    box.expert = (struct interval){expert, expert + 1};

    const struct expr *share =
        expr_cast(select_box(assembly, spec, &place, box, err), partial->dtype, arena, err);
    uint64_t dims[MAX_DIMS];

    share = expr_reshape(share, box_shape(spec, spec->experts != NULL, box, dims), arena, err);
    partial->members[partial->member_count++] = share;
    return share ? 0 : error_wrap(err, "tensor %s%s", spec->prefix, spec->name);
}

static int add_expert(struct assembly *assembly, const struct tensor_spec *spec, uint64_t expert,
                      struct partial_tensor *partial, struct error *err)
{
    struct arena *arena = assembly->sources->arena;
    bool transposed = spec->form->transposed && spec->module->columns != LENGTH_NONE;
    uint32_t rows_axis = (spec->experts ? 1u : 0u) + (transposed ? 1u : 0u);

    partial->member_count = 0;
    for (size_t i = 0; i < spec->member_count; i++)
        if (add_part(assembly, spec, expert, spec->first_member + i, partial, err) < 0)
            return -1;
    if (partial->member_count == 0 || partial->incomplete)
        return 0;
    if (arena_reserve(arena, &partial->experts, &partial->capacity, partial->expert_count + 1,
                      sizeof(const struct expr *), err) < 0)
        return -1;
    partial->experts[partial->expert_count] =
        expr_concat(partial->members, partial->member_count, rows_axis, arena, err);
    return partial->experts[partial->expert_count++]
               ? 0
               : error_wrap(err, "tensor %s%s", spec->prefix, spec->name);
}

/* A NULL expression is a failure that is already in `err`. */
static int append(struct assembly *assembly, const char *prefix, const char *name,
                  const struct expr *expr, struct error *err)
{
    struct arena *arena = assembly->sources->arena;
    struct named_expr tensor = {.expr = expr};

    if (!expr)
        return error_wrap(err, "tensor %s%s", prefix, name);
    tensor.name = arena_format(arena, err, "%s%s", prefix, name);
    if (!tensor.name || arena_reserve(arena, &assembly->tensors, &assembly->capacity,
                                      assembly->count + 1, sizeof *assembly->tensors, err) < 0)
        return -1;
    assembly->tensors[assembly->count++] = tensor;
    return 0;
}

int assembly_add(struct assembly *assembly, const struct tensor_spec *spec, struct error *err)
{
    struct arena *arena = assembly->sources->arena;
    struct expert_box empty = {.expert = {0, expert_count(assembly, spec)}};
    struct partial_tensor partial = {0};
    uint64_t dims[MAX_DIMS];

    for (uint64_t expert = 0; expert < empty.expert.end; expert++)
        if (add_expert(assembly, spec, expert, &partial, err) < 0)
            return -1;
    if (partial.first && spec->module->members[0].rows == LENGTH_VOCABULARY)
        assembly->model_dtype = partial.dtype;
    if (partial.incomplete || !spec->held)
        return 0;
    if (partial.expert_count > 0)
        return append(assembly, spec->prefix, spec->name,
                      expr_concat(partial.experts, partial.expert_count, 0, arena, err), err);
    /* An uneven cut leaves this rank no row. */
    empty.columns = share_of_member(assembly, spec, spec->first_member).columns;
    return append(assembly, spec->prefix, spec->name,
                  expr_constant(partial.dtype, box_shape(spec, spec->experts != NULL, empty, dims),
                                NULL, arena, err),
                  err);
}

int assembly_add_scalar(struct assembly *assembly, const char *prefix, const struct scalar *scalar,
                        struct error *err)
{
    struct arena *arena = assembly->sources->arena;
    const struct expr *value =
        expr_constant(DTYPE_F32, (struct shape){0}, &scalar->value, arena, err);

    return append(
        assembly, prefix, scalar->name,
        expr_cast(value, scalar->dtype ? scalar->dtype : assembly->model_dtype, arena, err), err);
}
