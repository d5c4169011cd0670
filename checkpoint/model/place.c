#include "checkpoint/model/place.h"

#include <string.h>

#include "base/endian.h"
#include "base/mem.h"
#include "checkpoint/model/examine.h"

static const struct tensor *form_of(const struct placer *placer, const struct builder_piece *piece)
{
    return &placer->builder->forms[piece->form];
}

static const struct model_file *file_of(const struct placer *placer,
                                        const struct builder_piece *piece)
{
    return &placer->builder->files[piece->file];
}

static int describe_whole(const struct placer *placer, const struct piece_group *group,
                          const struct model_placement *cut, struct tensor *out, struct error *err)
{
    char shape[SHAPE_TEXT_SIZE];

    *out = *form_of(placer, group->pieces);
    out->name = group->name;
    out->shape = cut->whole;
    if (out->dtype == DTYPE_STR || tensor_is_opaque(out) ||
        shape_bytes(out->shape, out->flags & TENSOR_WIDE_BF16 ? DTYPE_F32 : out->dtype,
                    &out->bytes))
        return 0;
    return error_set_code(err, CODE_LAYOUT_MISMATCH,
                          "the layout makes tensor '%s' %s of %s, which no file could hold",
                          out->name, shape_text(out->shape, shape), dtype_name(out->dtype));
}

static int place_in_cut(struct placer *placer, const struct piece_group *group,
                        const struct model_placement *cut, struct model_tensor *out,
                        struct error *err)
{
    const uint64_t **strides = NULL;
    uint64_t *locations;
    bool has_view = false;

    if (describe_whole(placer, group, cut, &out->tensor, err) < 0)
        return -1;
    locations = arena_alloc(placer->home, cut->copy_count, sizeof *locations, err);
    if (!locations)
        return -1;
    for (uint32_t i = 0; i < cut->copy_count; i++) {
        const struct builder_piece *piece = &group->pieces[i];

        if (piece->strides && !strides &&
            !(strides = arena_alloc(placer->home, cut->copy_count, sizeof *strides, err)))
            return -1;
        if (strides)
            strides[cut->holder_copies[i]] = piece->strides;
        locations[cut->holder_copies[i]] = piece->location;
        has_view |= piece->is_view;
        out->encrypted |= file_of(placer, piece)->map.encryption != NULL;
    }
    out->placement = cut;
    out->slice_count = cut->slice_count;
    out->slices = cut->slices;
    out->files = cut->files;
    out->locations = locations;
    out->strides = strides;
    out->placement_id = cut->has_unread || has_view || out->encrypted
                            ? 0
                            : endian_load_u64le(cut->digest.bytes) | 1;
    return examine_copies(placer, group, out, err);
}

int place_group(struct placer *placer, const struct piece_group *group, struct model_tensor *out,
                struct error *err)
{
    const struct model_placement *cut;

    if (placement_table_get(&placer->placements, &group->spec, group->name, placer->builder->files,
                            &cut, err) < 0)
        return -1;
    return place_in_cut(placer, group, cut, out, err);
}

/* Places pieces of one form, each of which is the whole tensor. */
static int place_whole(struct placer *placer, const char *name, const struct builder_piece *pieces,
                       size_t count, struct model_tensor *out, struct error *err)
{
    struct placement_holder *holders = arena_alloc(&placer->scratch, count, sizeof *holders, err);
    struct shape whole = form_of(placer, pieces)->shape;
    struct selection all;
    struct piece_group group = {name, pieces, {whole, &all, 1, holders, .holder_count = count}};

    if (!holders || selection_whole(whole, &placer->scratch, &all, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        holders[i].file = pieces[i].file;
    return place_group(placer, &group, out, err);
}

/* The form of the lowest rank's piece comes first. */
static int compare_by_form(const void *left, const void *right, void *first_form)
{
    const struct builder_piece *a = left, *b = right;
    uint32_t form_a = a->form ^ *(uint32_t *)first_form, form_b = b->form ^ *(uint32_t *)first_form;

    if (form_a != form_b)
        return form_a < form_b ? -1 : 1;
    return (a->file > b->file) - (a->file < b->file);
}

/* Places a tensor that is not cut. Copies of another form than the first are chained behind it. */
static int place_uncut(struct placer *placer, const struct builder_tensor *from,
                       struct model_tensor *out, struct error *err)
{
    static const bool differing[] = {true};
    const struct builder_piece *pieces = from->pieces;
    uint32_t first_form = pieces->form;
    struct model_tensor *link = out;
    bool regular = true, values = true;
    struct builder_piece *sorted;

    for (size_t i = 0; i < from->count; i++) {
        regular &= pieces[i].form == first_form;
        values &= tensor_is_value(form_of(placer, &pieces[i]));
    }
    if (regular)
        return place_whole(placer, from->name, pieces, from->count, out, err);
    sorted = arena_copy(&placer->scratch, pieces, from->count * sizeof *pieces, err);
    if (!sorted)
        return -1;
    qsort_r(sorted, from->count, sizeof *sorted, compare_by_form, &first_form);
    for (size_t start = 0, end = 0; start < from->count; start = end) {
        while (end < from->count && sorted[end].form == sorted[start].form)
            end++;
        if (start > 0) {
            struct model_tensor *next = arena_alloc(placer->home, 1, sizeof *next, err);

            if (!next)
                return -1;
            link->other = next;
            link = next;
        }
        if (place_whole(placer, from->name, sorted + start, end - start, link, err) < 0)
            return -1;
        out->encrypted |= link->encrypted;
    }
    out->differs = !values;
    out->slice_differs = values ? NULL : differing;
    return 0;
}

/* Places the pieces whose slices are [first, end) of the placement. */
static int place_slices(struct placer *placer, const struct builder_tensor *from,
                        const struct layout_placement *placement, size_t first, size_t end,
                        struct model_tensor *out, struct error *err)
{
    struct placement_holder *holders =
        arena_alloc(&placer->scratch, from->count, sizeof *holders, err);
    struct builder_piece *pieces = arena_alloc(&placer->scratch, from->count, sizeof *pieces, err);
    struct piece_group group = {
        from->name,
        pieces,
        {placement->whole, placement->slices + first, end - first, holders, 0,
         placement->overlapping, .spare = first > 0},
    };

    if (!holders || !pieces)
        return -1;
    for (size_t i = 0; i < from->count; i++) {
        size_t slice = placement->slice_of[i], at = group.spec.holder_count;

        if (slice < first || slice >= end)
            continue;
        pieces[at] = from->pieces[i];
        holders[at] = (struct placement_holder){pieces[at].file, (uint32_t)(slice - first)};
        group.spec.holder_count++;
    }
    return place_group(placer, &group, out, err);
}

int place_check_one_type(const struct placer *placer, const struct builder_tensor *from,
                         struct error *err)
{
    const struct tensor *first = form_of(placer, from->pieces);

    for (size_t i = 1; i < from->count; i++) {
        const struct tensor *form = form_of(placer, &from->pieces[i]);

        if (form->dtype != first->dtype || form->flags != first->flags)
            return error_set_code(
                err, CODE_LAYOUT_MISMATCH,
                "tensor '%s' is %s in %s but %s%s in %s, so the slices cannot be joined; "
                "choose the files of one save with files=GLOB",
                from->name, dtype_name(first->dtype), file_of(placer, from->pieces)->path,
                dtype_name(form->dtype), form->dtype == first->dtype ? ", stored otherwise," : "",
                file_of(placer, &from->pieces[i])->path);
    }
    return 0;
}

static int place_cut(struct placer *placer, const struct builder_tensor *from,
                     const struct layout_placement *placement, struct model_tensor *out,
                     struct error *err)
{
    if (place_check_one_type(placer, from, err) < 0 ||
        place_slices(placer, from, placement, 0, placement->cover_count, out, err) < 0)
        return -1;
    if (placement->cover_count < placement->slice_count) {
        struct model_tensor *spare = arena_alloc(placer->home, 1, sizeof *spare, err);

        if (!spare || place_slices(placer, from, placement, placement->cover_count,
                                   placement->slice_count, spare, err) < 0)
            return -1;
        out->other = spare;
        out->encrypted |= spare->encrypted;
        out->differs |= spare->differs;
    }
    if (examine_slices(placer, from, placement, out, err) < 0)
        return -1;
    return placement->overlapping || out->other ? examine_overlaps(placer, out, err) : 0;
}

/* Whether the layout says nothing that would give these pieces one shape. Ranks keep state of
 * their own, of any length, beside the weights. */
static int is_free_in_shape(struct placer *placer, const struct layout_pieces *in, bool *out,
                            struct error *err)
{
    const struct layout *layout = placer->builder->layout;
    struct layout_pieces one = *in;
    struct layout_placement placement;
    struct error cause;

    *out = !layout_names(layout, in->name, strlen(in->name));
    one.count = 1;
    for (size_t i = 0; *out && i < in->count; i++) {
        one.pieces = &in->pieces[i];
        if (layout_place(layout, &one, &placer->scratch, &placement, &cause) == 0)
            *out = !placement.split;
        else if (cause.kind == ERROR_CONFLICT)
            *out = false;
        else
            return error_no_memory(err);
    }
    return 0;
}

/* Does what place_uncut or place_cut did for an earlier tensor. */
static int place_as_known(struct placer *placer, const struct builder_tensor *from,
                          const struct known_cut *known, struct model_tensor *out,
                          struct error *err)
{
    const struct piece_group group = {.name = from->name, .pieces = from->pieces};
    const struct layout_placement placement = {.slice_count = known->cut->slice_count,
                                               .slice_of = known->cut->holder_slices,
                                               .sized = known->sized};

    if (known->saved_whole)
        name_sample_add(&placer->findings->saved_whole, from->name);
    if (place_in_cut(placer, &group, known->cut, out, err) < 0)
        return -1;
    if (known->whole)
        return 0;
    if (examine_slices(placer, from, &placement, out, err) < 0)
        return -1;
    return known->overlapping ? examine_overlaps(placer, out, err) : 0;
}

static int take_placement(struct placer *placer, const struct builder_tensor *from,
                          const struct layout_placement *placement, struct model_tensor *out,
                          struct error *err)
{
    struct known_cut known = {
        .whole = placement->slice_count == 1 &&
                 selection_is_whole(placement->slices[0], placement->whole),
        .overlapping = placement->overlapping,
        .saved_whole = placement->saved_whole,
        .sized = placement->sized,
    };

    if (placement->saved_whole)
        name_sample_add(&placer->findings->saved_whole, from->name);
    if ((known.whole ? place_uncut(placer, from, out, err)
                     : place_cut(placer, from, placement, out, err)) < 0)
        return -1;
    known.cut = out->placement;
    return out->other ? 0 : known_cuts_add(&placer->known, known, err);
}

static int place_by_layout(struct placer *placer, const struct builder_tensor *from,
                           struct model_tensor *out, struct error *err)
{
    struct layout_piece *pieces = arena_alloc(&placer->scratch, from->count, sizeof *pieces, err);
    struct layout_pieces in = {.name = from->name, .pieces = pieces, .count = from->count};
    struct layout_placement placement = {0};
    bool free_in_shape;

    if (!pieces)
        return -1;
    for (size_t i = 0; i < from->count; i++) {
        pieces[i].rank = (uint32_t)file_of(placer, &from->pieces[i])->rank;
        pieces[i].shape = model_builder_layout_shape(form_of(placer, &from->pieces[i]));
    }
    if (layout_place(placer->builder->layout, &in, &placer->scratch, &placement, err) < 0) {
        if (err->kind != ERROR_CONFLICT || is_free_in_shape(placer, &in, &free_in_shape, err) < 0)
            return -1;
        return free_in_shape ? place_uncut(placer, from, out, err) : -1;
    }
    return take_placement(placer, from, &placement, out, err);
}

static int place_ranked(struct placer *placer, const struct builder_tensor *from,
                        struct model_tensor *out, struct error *err)
{
    struct known_cut known = {0};

    if (placer->options->proven &&
        known_cuts_find(&placer->known, placer->builder, from, &placer->scratch, &known, err) < 0)
        return -1;
    return known.cut ? place_as_known(placer, from, &known, out, err)
                     : place_by_layout(placer, from, out, err);
}

int place_would_split(const struct layout *layout, const char *name, struct shape whole, bool *out,
                      struct error *err)
{
    uint32_t stages = layout_stage_count(layout), per_stage = layout_rank_count(layout) / stages;
    struct arena arena = {0};
    struct layout_share share;
    struct error cause;
    int rc = 0;

    /* An uneven cut may leave a stage's first rank with everything, but never its last too. */
    *out = false;
    for (uint32_t i = 0; rc == 0 && !*out && per_stage > 0 && i < 2 * stages; i++) {
        uint32_t rank = i / 2 * per_stage + i % 2 * (per_stage - 1);

        if (layout_share(layout, rank, name, whole, NULL, &arena, &share, &cause) == 0)
            *out = share.held && !selection_is_whole(share.selection, whole);
        else if (cause.kind == ERROR_NO_MEMORY)
            rc = error_no_memory(err);
        else
            *out = true;
    }
    arena_release(&arena);
    return rc;
}

/* A file with no rank, beside files that have one, may add tensors that the layout leaves whole. */
static int place_rankless(struct placer *placer, const struct builder_tensor *from,
                          struct model_tensor *out, struct error *err)
{
    bool split;

    if (place_would_split(placer->builder->layout, from->name,
                          model_builder_layout_shape(form_of(placer, from->pieces)), &split,
                          err) < 0)
        return -1;
    if (split)
        return error_set_code(err, CODE_RANK_REQUIRED,
                              "%s has no rank, yet the layout cuts its tensor '%s'; upload it into "
                              "a rank_N folder or with ?rank=N, or leave it out with files=GLOB",
                              file_of(placer, from->pieces)->path, from->name);
    return place_uncut(placer, from, out, err);
}

int place_tensor(struct placer *placer, const struct builder_tensor *from, struct model_tensor *out,
                 struct error *err)
{
    int rc;

    arena_reset(&placer->scratch);
    if (file_of(placer, from->pieces)->rank == RANK_NONE)
        rc = place_rankless(placer, from, out, err);
    else
        rc = place_ranked(placer, from, out, err);
    if (rc < 0)
        return -1;
    if (out->differs)
        name_sample_add(&placer->findings->differing, from->name);
    if (from->incremental) {
        out->tensor.flags |= TENSOR_INCREMENTAL;
        name_sample_add(&placer->findings->incremental, from->name);
    }
    return 0;
}
