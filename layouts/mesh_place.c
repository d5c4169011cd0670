/* Placing pieces has two steps. The whole shape is worked out from as few pieces as will do; then
 * it is cut again, and every piece must have the shape that its rank would get. */
#include <inttypes.h>

#include "base/checked.h"
#include "layouts/mesh.h"

struct mesh_placer {
    const struct layout *layout;
    const struct layout_pieces *in;
    struct arena *arena;
    struct holding holding;
    struct fitted_holding fitted;
    uint32_t *cut_of; /* For each piece, an index into the holding. */
};

static int refuse_stray(const struct mesh_placer *p, uint32_t rank, struct error *err)
{
    return layout_mismatch(err,
                           "rank %" PRIu32 " of stage %" PRIu32
                           " saved it, but the layout puts it on stage %" PRIu32
                           "; check the ranks of the files%s",
                           rank, rank / p->layout->stage_size, p->holding.stages[0].stage,
                           p->layout->kind == LAYOUT_RULES
                               ? ", and set \"local_numbers\" if each stage counts layers from 0"
                               : " and that the strategy is this job's");
}

/* Finds each piece's cut, and in *guide a piece that tells the whole shape. */
static int assign_cuts(struct mesh_placer *p, size_t *guide, struct error *err)
{
    const struct holding *holding = &p->holding;
    const struct layout_piece *pieces = p->in->pieces;
    bool at_home = false;

    for (size_t i = 0; i < p->in->count; i++) {
        size_t index = holding_find(holding, p->layout, pieces[i].rank);

        if (index == holding->count) {
            bool uncut = pieces[i].shape.ndim == 0 || !split_rule_splits(holding->stages[0].cut);

            if (!uncut || !(holding->strays_are_copies || has_one_element(pieces[i].shape)))
                return refuse_stray(p, pieces[i].rank, err);
            continue;
        }
        p->cut_of[i] = (uint32_t)index;
        if (!at_home || pieces[i].rank < pieces[*guide].rank)
            *guide = i;
        at_home = true;
    }
    return at_home ? 0 : refuse_stray(p, pieces[0].rank, err);
}

static int refuse_absent_share(const struct mesh_placer *p, const struct dim_split *dim,
                               uint32_t share_number, struct error *err)
{
    uint32_t stage = p->holding.stages[0].stage, place = 0;

    while (dim_split_index(dim, place) != share_number)
        place++;
    return error_set_code(err, CODE_INCOMPLETE,
                          "no file holds the share of rank %" PRIu32
                          ", and the length of an uneven cut depends on every share; "
                          "upload it, or give the rule a \"size\" if that share is empty",
                          (stage == EVERY_STAGE ? 0 : stage * p->layout->stage_size) + place);
}

/* Under `ceil` and `balanced` the length is the sum of the shares. MindSpore saves no record of an
 * empty one, but neither does a file that was cut short, so an absent share counts as empty only
 * when those before it show that the rows had run out. */
static int add_up_shares(const struct mesh_placer *p, const struct dim_split *dim, uint32_t index,
                         uint64_t *out, struct error *err)
{
    const uint32_t count = dim_split_count(dim);
    const uint64_t **lengths = arena_alloc(p->arena, count, sizeof *lengths, err);
    uint64_t first = 0;
    bool ran_out = false;

    if (!lengths)
        return -1;
    for (size_t i = 0; i < p->in->count; i++) {
        const struct layout_piece *piece = &p->in->pieces[i];
        uint32_t share_number = dim_split_index(dim, mesh_place_of(p->layout, piece->rank));

        if (index < piece->shape.ndim)
            lengths[share_number] = &piece->shape.dims[index];
    }
    *out = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t length = lengths[i] ? *lengths[i] : 0;

        if (!lengths[i] && !ran_out)
            return refuse_absent_share(p, dim, i, err);
        if (!checked_add(*out, length, out))
            *out = UINT64_MAX;
        first = i == 0 ? length : first;
        ran_out = ran_out || length == 0 || (dim->uneven == UNEVEN_CEIL && length < first);
    }
    return 0;
}

static int find_length(const struct mesh_placer *p, const struct dim_split *dim, uint32_t index,
                       uint64_t local, uint64_t *out, struct error *err)
{
    if (dim_split_stated_length(dim, out))
        return 0;
    if (dim->uneven == UNEVEN_PAD || dim->repeat)
        return layout_mismatch(err,
                               "its rule has \"%s\", so the pieces do not tell the whole length; "
                               "add \"size\" to the rule",
                               dim->repeat ? "repeat" : "pad");
    if (dim->uneven != UNEVEN_REFUSE)
        return add_up_shares(p, dim, index, out, err);
    if (!checked_mul(local, dim_split_count(dim), out))
        *out = UINT64_MAX;
    return 0;
}

static int find_whole(const struct mesh_placer *p, size_t guide, struct shape *out,
                      struct error *err)
{
    const struct split_rule cut = p->holding.stages[p->cut_of[guide]].cut;
    const struct shape local = p->in->pieces[guide].shape;
    uint64_t *dims = arena_alloc(p->arena, local.ndim, sizeof *dims, err), elements;
    char text[2][SHAPE_TEXT_SIZE];

    if (!dims)
        return -1;
    for (uint32_t i = 0; i < local.ndim; i++) {
        dims[i] = local.dims[i];
        if (i < cut.ndim && find_length(p, &cut.dims[i], i, local.dims[i], &dims[i], err) < 0)
            return -1;
        if (dims[i] > INT64_MAX)
            return layout_mismatch(err, "the layout makes dimension %" PRIu32 " too long", i);
    }
    *out = (struct shape){local.ndim, dims};
    if (!shape_elements(*out, &elements))
        return layout_mismatch(err, "the layout makes it %s, which is too large",
                               shape_text(*out, text[0]));
    if (p->holding.recorded.ndim > 0 && !shape_equal(*out, p->holding.recorded))
        return layout_mismatch(err,
                               "its pieces add up to %s, but the strategy records %s; check that "
                               "the strategy is this job's",
                               shape_text(*out, text[0]), shape_text(p->holding.recorded, text[1]));
    return 0;
}

static int refuse_shape(const struct mesh_placer *p, const struct layout_piece *piece,
                        struct selection slice, struct shape whole, struct error *err)
{
    char text[3][SHAPE_TEXT_SIZE];
    struct shape expected;

    if (selection_shape(slice, p->arena, &expected, err) < 0)
        return -1;
    return layout_mismatch(err,
                           "rank %" PRIu32
                           " saved it with shape %s, but the layout gives that rank "
                           "%s of a whole %s; check that the layout and all files are one job's",
                           piece->rank, shape_text(piece->shape, text[0]),
                           shape_text(expected, text[1]), shape_text(whole, text[2]));
}

/* The cut that makes up the tensor: the lowest stage's that has all its slices, if any has. */
static size_t choose_cover(const struct mesh_placer *p, const uint32_t *holder, size_t fallback)
{
    for (size_t i = 0; i < p->holding.count; i++) {
        uint32_t count = p->fitted.cuts[i].slice_count, held = 0;

        while (held < count && holder[p->fitted.first_slice[i] + held] > 0)
            held++;
        if (held == count)
            return i;
    }
    return fallback;
}

/* Lists the slices that some piece holds, the cover's first, and replaces each holder, a piece's
 * index plus one, by the slice's place in the list. */
static int list_slices(const struct mesh_placer *p, size_t cover, uint32_t *holder,
                       struct layout_placement *out, struct error *err)
{
    const uint32_t total = p->fitted.slice_count;
    struct selection *slices =
        arena_alloc(p->arena, min_u64(total, p->in->count), sizeof *slices, err);

    if (!slices)
        return -1;
    for (uint32_t step = 0; step < total; step++) {
        uint32_t *slot = &holder[(p->fitted.first_slice[cover] + step) % total];
        uint32_t piece = *slot - 1;

        if (*slot == 0)
            continue;
        if (split_rule_select(&p->fitted.cuts[p->cut_of[piece]],
                              mesh_place_of(p->layout, p->in->pieces[piece].rank), p->arena,
                              &slices[out->slice_count], err) < 0)
            return -1;
        *slot = (uint32_t)out->slice_count++;
        out->cover_count += step < p->fitted.cuts[cover].slice_count;
    }
    out->slices = slices;
    return 0;
}

static int assign_slices(const struct mesh_placer *p, size_t guide, struct layout_placement *out,
                         struct error *err)
{
    const struct layout_piece *pieces = p->in->pieces;
    uint32_t *slice_of = arena_alloc(p->arena, p->in->count, sizeof *slice_of, err);
    uint32_t *holder = arena_alloc(p->arena, p->fitted.slice_count, sizeof *holder, err);
    size_t cover;

    if (!slice_of || !holder)
        return -1;
    for (size_t i = 0; i < p->in->count; i++) {
        uint32_t place = mesh_place_of(p->layout, pieces[i].rank);

        slice_of[i] = p->fitted.first_slice[p->cut_of[i]] +
                      split_rule_slice(&p->fitted.cuts[p->cut_of[i]], place);
        holder[slice_of[i]] = (uint32_t)i + 1;
    }
    cover = choose_cover(p, holder, p->cut_of[guide]);
    if (list_slices(p, cover, holder, out, err) < 0)
        return -1;
    for (size_t i = 0; i < p->in->count; i++) {
        slice_of[i] = holder[slice_of[i]];
        if (!selection_has_shape(out->slices[slice_of[i]], pieces[i].shape))
            return refuse_shape(p, &pieces[i], out->slices[slice_of[i]], out->whole, err);
    }
    out->slice_of = slice_of;
    out->split = p->fitted.cuts[cover].slice_count > 1;
    out->overlapping = p->fitted.cuts[cover].overlapping;
    return 0;
}

static const struct layout_piece *lowest_piece(const struct layout_pieces *in)
{
    const struct layout_piece *lowest = in->pieces;

    for (size_t i = 1; i < in->count; i++)
        if (in->pieces[i].rank < lowest->rank)
            lowest = &in->pieces[i];
    return lowest;
}

static bool states_size(const struct holding *holding)
{
    struct split_rule cut = holding->stages[0].cut;
    uint64_t length;

    for (uint32_t i = 0; i < cut.ndim; i++)
        if (dim_split_count(&cut.dims[i]) > 1 && dim_split_stated_length(&cut.dims[i], &length))
            return true;
    return holding->recorded.ndim > 0;
}

int mesh_resolve_piece(const struct layout *layout, const char *name, struct shape lowest,
                       struct arena *arena, struct holding *out, struct error *err)
{
    struct layout_subject subject = {name, lowest, .is_piece = true};

    if (state_link_find(layout, name, lowest, NULL, arena, &subject.link, err) < 0)
        return -1;
    return layout->ops->resolve(layout, &subject, arena, out, err);
}

int mesh_place(const struct layout *layout, const struct layout_pieces *in, struct arena *arena,
               struct layout_placement *out, struct error *err)
{
    struct mesh_placer p = {.layout = layout, .in = in, .arena = arena};
    size_t guide = 0;

    p.cut_of = arena_alloc(arena, in->count, sizeof *p.cut_of, err);
    if (!p.cut_of ||
        mesh_resolve_piece(layout, in->name, lowest_piece(in)->shape, arena, &p.holding, err) < 0)
        return -1;
    if (assign_cuts(&p, &guide, err) < 0 || find_whole(&p, guide, &out->whole, err) < 0 ||
        holding_fit(&p.holding, out->whole, arena, &p.fitted, err) < 0)
        return -1;
    out->saved_whole = p.holding.saved_whole;
    out->sized = states_size(&p.holding);
    return assign_slices(&p, guide, out, err);
}
