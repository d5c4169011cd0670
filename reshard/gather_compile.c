#include <assert.h>

#include "base/checked.h"
#include "reshard/gather_tree.h"
#include "reshard/sweep.h"

struct level {
    uint32_t dim;   /* The first of its dimensions; the others are folded into it. */
    uint64_t scale; /* The product of the folded ones. */
    struct sweep sweep;
    uint64_t index;            /* In the whole dimension, of the band in hand. */
    struct gather_band *bands; /* Of the node in hand. */
    size_t count, capacity;
};

struct compiler {
    struct gather_spec spec;
    struct gather *gather;
    struct arena *arena;
    struct arena scratch;
    unsigned element_bits, unit_bits;
    uint64_t work;
    /* For each source and dimension, in elements. NULL if all sources are dense. */
    const uint64_t *dim_strides;
    const uint64_t **strides; /* For each source, once it is read: those of its bands. */
    struct level *levels;
};

static int to_units(const struct compiler *c, uint64_t elements, uint64_t *out, struct error *err)
{
    uint64_t bits;

    if (!checked_mul(elements, c->element_bits, &bits))
        return error_set(err, ERROR_TOO_LARGE, "the slice would have more than 2^61 bytes");
    if (bits % c->unit_bits != 0)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "its %s elements have %u bits, and this cut falls inside a byte; cut at "
                         "multiples of %u elements",
                         dtype_name(c->spec.dtype), c->element_bits, c->element_bits == 4 ? 2 : 4);
    *out = bits / c->unit_bits;
    return 0;
}

/* The elements of a dense piece that one index of the dimension before `dim` spans. */
static uint64_t elements_from(struct selection piece, uint32_t dim)
{
    uint64_t count = 1;

    for (; dim < piece.ndim; dim++)
        if (!checked_mul(count, selection_axis_length(piece.axes[dim]), &count))
            return UINT64_MAX;
    return count;
}

static int row_strides(struct compiler *c, struct selection piece, const uint64_t **out,
                       struct error *err)
{
    uint64_t *strides = arena_alloc(c->arena, c->gather->levels, sizeof *strides, err);

    if (!strides)
        return -1;
    for (uint32_t i = 1; i < c->gather->levels; i++)
        if (to_units(c, elements_from(piece, c->levels[i].dim), &strides[i - 1], err) < 0)
            return -1;
    strides[c->gather->levels - 1] = 1;
    *out = strides;
    return 0;
}

/* A level moves as the last of its dimensions does. */
static int source_strides(struct compiler *c, size_t source, struct error *err)
{
    const uint32_t ndim = c->spec.whole.ndim, levels = c->gather->levels;
    uint64_t *strides;

    if (!c->dim_strides)
        return row_strides(c, c->spec.sources[source], &c->strides[source], err);
    strides = arena_alloc(c->arena, levels, sizeof *strides, err);
    if (!strides)
        return -1;
    for (uint32_t i = 0; i < levels; i++) {
        uint32_t end = i + 1 < levels ? c->levels[i + 1].dim : ndim;

        strides[i] = c->dim_strides[source * ndim + end - 1];
        c->gather->transposes |= i > 0 && strides[i - 1] > 0 && strides[i - 1] < strides[i];
    }
    c->strides[source] = strides;
    return 0;
}

static uint64_t local_index(struct selection_axis axis, uint64_t index)
{
    uint64_t local = 0;

    for (size_t i = 0;; i++) {
        assert(i < axis.count);
        if (axis.intervals[i].start <= index && index < axis.intervals[i].end)
            return local + index - axis.intervals[i].start;
        local += axis.intervals[i].end - axis.intervals[i].start;
    }
}

/* Points a band of the last level at the earliest source that holds it. */
static int choose_source(struct compiler *c, struct gather_band *band, struct error *err)
{
    const struct level *last = &c->levels[c->gather->levels - 1];
    const struct sweep_span *span = last->sweep.active;

    for (size_t i = 1; i < last->sweep.active_count; i++)
        if (last->sweep.active[i].slice < span->slice)
            span = &last->sweep.active[i];

    struct selection piece = c->spec.sources[span->slice];
    uint64_t column = span->local + last->index - span->start;

    if (!c->strides[span->slice] && source_strides(c, span->slice, err) < 0)
        return -1;
    band->source = span->slice;
    band->strides = c->strides[span->slice];
    if (to_units(c, column * last->scale, &band->offset, err) < 0)
        return -1;
    band->offset *= band->strides[c->gather->levels - 1];
    for (uint32_t i = 0; i + 1 < c->gather->levels; i++) {
        const struct level *level = &c->levels[i];
        uint64_t row = local_index(piece.axes[level->dim], level->index) * level->scale;

        band->offset += row * band->strides[i];
    }
    return 0;
}

static int build_node(struct compiler *c, uint32_t depth, const struct sweep_span *holders,
                      size_t count, struct gather_node *out, struct error *err);

/* Adds a band of `indices` that is padding, or else is what the level's sweep has in hand. */
static int add_band(struct compiler *c, uint32_t depth, uint64_t indices, bool padding,
                    struct error *err)
{
    struct level *level = &c->levels[depth];
    struct gather_band band = {.length = indices * level->scale};
    const struct sweep *sweep = &level->sweep;

    if (!padding && sweep->active_count == 0)
        return error_set_code(err, CODE_INCOMPLETE,
                              "no stored slice holds a part that was asked for");
    if (depth + 1 == c->gather->levels) {
        band.source = GATHER_ZEROS;
        if (to_units(c, band.length, &band.length, err) < 0 ||
            (!padding && choose_source(c, &band, err) < 0))
            return -1;
    } else if (!padding &&
               build_node(c, depth + 1, sweep->active, sweep->active_count, &band.child, err) < 0) {
        return -1;
    }
    if (level->count > 0)
        band.start = level->bands[level->count - 1].start + level->bands[level->count - 1].length;
    if (arena_reserve(&c->scratch, &level->bands, &level->capacity, level->count + 1, sizeof band,
                      err) < 0)
        return -1;
    level->bands[level->count++] = band;
    return 0;
}

static int build_node(struct compiler *c, uint32_t depth, const struct sweep_span *holders,
                      size_t count, struct gather_node *out, struct error *err)
{
    struct level *level = &c->levels[depth];
    struct selection_axis wanted = c->spec.wanted.axes[level->dim];

    sweep_start(&level->sweep, holders, count);
    level->count = 0;
    for (size_t i = 0; i < wanted.count; i++) {
        struct interval run = wanted.intervals[i];
        uint64_t real_end = min_u64(run.end, level->sweep.length), end = 0;

        for (level->index = run.start; level->index < real_end; level->index = end)
            if (sweep_band(&level->sweep, level->index, real_end, &end, err) < 0 ||
                add_band(c, depth, end - level->index, false, err) < 0)
                return -1;
        if (level->index < run.end && add_band(c, depth, run.end - level->index, true, err) < 0)
            return -1;
    }
    out->count = level->count;
    out->bands = arena_copy(c->arena, level->bands, level->count * sizeof *level->bands, err);
    return out->bands ? 0 : -1;
}

/* Whether a source's rows along the dimension before `dim` go on where those along `dim` end. */
static bool rows_continue(const struct compiler *c, size_t source, uint32_t dim)
{
    if (!c->dim_strides)
        return true;

    const uint64_t *strides = c->dim_strides + source * c->spec.whole.ndim;

    return strides[dim - 1] ==
           strides[dim] * selection_axis_length(c->spec.sources[source].axes[dim]);
}

/* Padding never folds: a source's own padding may hold anything, and the result's must be zeros. */
static bool can_fold(const struct compiler *c, uint32_t dim, const struct sweep_span *holders,
                     size_t count)
{
    const struct gather_spec *spec = &c->spec;
    struct selection_axis wanted = spec->wanted.axes[dim];
    bool alike = !selection_axis_is_padded(wanted, spec->whole.dims[dim]);

    for (size_t i = 0; alike && i < count; i++)
        alike = selection_axis_equal(wanted, spec->sources[holders[i].slice].axes[dim]) &&
                rows_continue(c, holders[i].slice, dim);
    return alike;
}

static int choose_levels(struct compiler *c, const struct sweep_span *holders, size_t count,
                         struct error *err)
{
    const struct gather_spec *spec = &c->spec;

    for (uint32_t dim = 0; dim < spec->whole.ndim; dim++) {
        struct level *level = &c->levels[c->gather->levels];

        if (dim > 0 && can_fold(c, dim, holders, count)) {
            level[-1].scale *= selection_axis_length(spec->wanted.axes[dim]);
            continue;
        }
        *level = (struct level){.dim = dim, .scale = 1};
        c->gather->levels++;
        if (sweep_init(&level->sweep, spec->sources, spec->source_count, spec->whole, dim, &c->work,
                       &c->scratch, err) < 0)
            return -1;
    }
    return row_strides(c, spec->wanted, &c->gather->strides, err);
}

/* A wanted selection that touches no real element is all padding, whichever dimension says so. */
static int build_padding(struct compiler *c, struct error *err)
{
    struct gather_band *band = arena_alloc(c->arena, 1, sizeof *band, err);

    if (!band)
        return -1;
    band->length = c->gather->units;
    band->source = GATHER_ZEROS;
    c->gather->levels = 1;
    c->gather->root = (struct gather_node){1, band};
    return 0;
}

static int build_tree(struct compiler *c, struct error *err)
{
    const struct gather_spec *spec = &c->spec;
    struct sweep_span *holders = arena_alloc(&c->scratch, spec->source_count, sizeof *holders, err);
    size_t count = 0;

    c->strides = arena_alloc(&c->scratch, spec->source_count, sizeof *c->strides, err);
    c->levels = arena_alloc(&c->scratch, spec->whole.ndim, sizeof *c->levels, err);
    if (!holders || !c->strides || !c->levels)
        return -1;
    for (size_t i = 0; i < spec->source_count; i++)
        if (selection_intersects(spec->wanted, spec->sources[i], spec->whole))
            holders[count++].slice = i;
    if (choose_levels(c, holders, count, err) < 0)
        return -1;
    return build_node(c, 0, holders, count, &c->gather->root, err);
}

/* A scalar is read as a vector of one element. */
static void give_scalar_a_dimension(struct gather_spec *spec)
{
    static const uint64_t one = 1;
    static const struct interval all = {0, 1};
    static const struct selection_axis axis = {1, &all};
    static const struct selection vector = {1, &axis};

    spec->whole = (struct shape){1, &one};
    spec->wanted = vector;
    spec->sources = &vector;
    spec->source_count = min_u64(spec->source_count, 1);
    spec->strides = NULL;
    spec->order = NULL;
}

static uint32_t stored_dim(const struct gather_spec *spec, uint32_t dim)
{
    return spec->order ? spec->order[dim] : dim;
}

/* Lists every source's strides in the result's order of dimensions. */
static int list_dim_strides(struct compiler *c, struct error *err)
{
    const struct gather_spec *spec = &c->spec;
    const uint32_t ndim = spec->whole.ndim;
    uint64_t *all = arena_alloc(&c->scratch, spec->source_count, ndim * sizeof *all, err);

    for (size_t i = 0; all && i < spec->source_count; i++) {
        const uint64_t *given = spec->strides ? spec->strides[i] : NULL;
        uint64_t *strides = all + i * ndim;

        for (uint32_t dim = 0; dim < ndim; dim++) {
            uint32_t stored = stored_dim(spec, dim);

            /* A single index may have any stride, and this one lets its dimension fold. */
            if (dim > 0 && selection_axis_length(spec->sources[i].axes[stored]) == 1)
                strides[dim] = strides[dim - 1];
            else
                strides[dim] = given ? given[stored] : elements_from(spec->sources[i], stored + 1);
        }
    }
    c->dim_strides = all;
    return all ? 0 : -1;
}

static int permute_selection(struct compiler *c, struct selection from, struct selection *out,
                             struct error *err)
{
    struct selection_axis *axes = arena_alloc(&c->scratch, from.ndim, sizeof *axes, err);

    for (uint32_t dim = 0; axes && dim < from.ndim; dim++)
        axes[dim] = from.axes[c->spec.order[dim]];
    *out = (struct selection){from.ndim, axes};
    return axes ? 0 : -1;
}

/* From here on, the spec's dimensions are those of the result. */
static int permute_spec(struct compiler *c, struct error *err)
{
    struct gather_spec *spec = &c->spec;
    uint64_t *dims = arena_alloc(&c->scratch, spec->whole.ndim, sizeof *dims, err);
    struct selection *sources = arena_alloc(&c->scratch, spec->source_count, sizeof *sources, err);

    if (!dims || !sources || permute_selection(c, spec->wanted, &spec->wanted, err) < 0)
        return -1;
    for (size_t i = 0; i < spec->source_count; i++)
        if (permute_selection(c, spec->sources[i], &sources[i], err) < 0)
            return -1;
    for (uint32_t dim = 0; dim < spec->whole.ndim; dim++)
        dims[dim] = spec->whole.dims[spec->order[dim]];
    spec->whole.dims = dims;
    spec->sources = sources;
    return 0;
}

static int take_strides(struct compiler *c, struct error *err)
{
    const struct gather_spec *spec = &c->spec;
    bool dense = true;

    for (uint32_t dim = 0; dim < spec->whole.ndim; dim++)
        dense = dense && stored_dim(spec, dim) == dim;
    for (size_t i = 0; spec->strides && i < spec->source_count; i++)
        dense = dense && !spec->strides[i];
    if (dense)
        return 0;
    if (dtype_bits(spec->dtype) % 8 != 0)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "its %s elements lie inside a byte, so they can be read only in the order "
                         "in which they are stored",
                         dtype_name(spec->dtype));
    if (list_dim_strides(c, err) < 0)
        return -1;
    return spec->order ? permute_spec(c, err) : 0;
}

static int build(struct compiler *c, struct error *err)
{
    const struct gather_spec *spec = &c->spec;
    struct cast *cast = &c->gather->cast;
    bool empty = false;

    if (take_strides(c, err) < 0)
        return -1;
    *cast = cast_choose(spec->dtype, spec->flags, spec->cast ? spec->cast : spec->dtype);
    if (cast->run) {
        c->element_bits = c->unit_bits = 8 * (unsigned)max_u64(cast->in_size, cast->out_size);
    } else if (c->dim_strides) {
        c->element_bits = c->unit_bits = dtype_bits(spec->dtype);
        cast->in_size = cast->out_size = c->unit_bits / 8;
    } else {
        cast->in_size = cast->out_size = 1;
        c->element_bits = dtype_bits(spec->dtype);
        c->unit_bits = 8;
    }
    for (uint32_t dim = 0; dim < spec->wanted.ndim; dim++)
        empty = empty || selection_axis_length(spec->wanted.axes[dim]) == 0;
    if (empty)
        return 0;
    if (to_units(c, elements_from(spec->wanted, 0), &c->gather->units, err) < 0)
        return -1;
    if (!selection_intersects(spec->wanted, spec->wanted, spec->whole))
        return build_padding(c, err);
    return build_tree(c, err);
}

int gather_compile(const struct gather_spec *spec, struct arena *arena, const struct gather **out,
                   struct error *err)
{
    struct compiler c = {.spec = *spec, .arena = arena};
    int rc;

    assert(dtype_bits(spec->dtype) > 0 && spec->wanted.ndim == spec->whole.ndim);
    if (spec->whole.ndim == 0)
        give_scalar_a_dimension(&c.spec);
    c.gather = arena_alloc(arena, 1, sizeof *c.gather, err);
    if (!c.gather)
        return -1;
    /* Two intervals that touch are one run, so the place where they meet may lie inside a byte. */
    rc = selection_copy(c.spec.wanted, &c.scratch, &c.spec.wanted, err);
    if (rc == 0)
        rc = build(&c, err);
    arena_release(&c.scratch);
    if (rc == 0)
        *out = c.gather;
    return rc;
}
