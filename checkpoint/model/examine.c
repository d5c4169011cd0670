#include "checkpoint/model/examine.h"

#include <string.h>

static const struct tensor *form_of(const struct placer *placer, const struct builder_piece *piece)
{
    return &placer->builder->forms[piece->form];
}

static struct model_piece stored(const struct placer *placer, const struct builder_piece *piece)
{
    return (struct model_piece){&placer->builder->files[piece->file], piece->location,
                                piece->strides};
}

/* Whether to read the tensor's pieces now. One that should be read and cannot is noted. */
static bool should_read(struct placer *placer, const struct model_tensor *tensor)
{
    const struct model_options *options = placer->options;

    if (options->reading == MODEL_READ && (!tensor->encrypted || options->key.size > 0))
        return true;
    if (options->reading != MODEL_READ_BEFORE)
        name_sample_add(&placer->findings->unread, tensor->tensor.name);
    return false;
}

/* Sets *same, unless only the bytes could tell and they are not to be read. */
static int compare_pieces(struct placer *placer, const struct model_tensor *tensor,
                          const struct builder_piece *a, const struct builder_piece *b, bool *same,
                          struct error *err)
{
    bool equal = a->form == b->form && memcmp(a->digest, b->digest, BUILDER_DIGEST_SIZE) == 0;

    if (equal || a->form != b->form || !(a->is_view || b->is_view))
        *same = equal;
    else if (should_read(placer, tensor) &&
             piece_bytes_equal(&placer->bytes, stored(placer, a), stored(placer, b),
                               form_of(placer, a), same, err) < 0)
        return error_wrap(err, "tensor '%s'", tensor->tensor.name);
    return 0;
}

int examine_copies(struct placer *placer, const struct piece_group *group, struct model_tensor *out,
                   struct error *err)
{
    const struct model_placement *cut = out->placement;
    uint32_t *firsts = arena_alloc(&placer->scratch, cut->slice_count, sizeof *firsts, err);
    bool *differs = NULL, exempt = tensor_is_value(&out->tensor);
    uint8_t(*digests)[BUILDER_DIGEST_SIZE] =
        arena_alloc(&placer->scratch, cut->slice_count, sizeof *digests, err);
    struct hasher hasher;

    if (!firsts || !digests)
        return -1;
    for (uint32_t i = 0; i < cut->copy_count; i++) {
        const uint32_t slice = cut->holder_slices[i];
        const struct builder_piece *piece = &group->pieces[i],
                                   *first = &group->pieces[firsts[slice]];
        bool same = true;

        if (cut->holder_copies[i] == cut->slices[slice].first_copy)
            firsts[slice] = i;
        else if (!exempt && form_of(placer, piece)->bytes > 0 &&
                 compare_pieces(placer, out, first, piece, &same, err) < 0)
            return -1;
        if (same)
            continue;
        if (!differs &&
            !(differs = arena_alloc(placer->home, cut->slice_count, sizeof *differs, err)))
            return -1;
        differs[slice] = true;
        placer->findings->bytes_differ |= first->is_view || piece->is_view;
    }
    for (uint32_t i = 0; i < cut->slice_count; i++)
        memcpy(digests[i], group->pieces[firsts[i]].digest, sizeof *digests);
    hasher_init(&hasher);
    hasher_add(&hasher, cut->digest.bytes, DIGEST_SIZE);
    hasher_add(&hasher, digests, cut->slice_count * sizeof *digests);
    out->content = hasher_finish(&hasher);
    out->slice_differs = differs;
    out->differs = differs != NULL;
    return 0;
}

static int recurs_in_another_slice(struct placer *placer, const struct builder_tensor *from,
                                   const uint32_t *slice_of, const struct model_tensor *tensor,
                                   size_t piece, bool *out, struct error *err)
{
    *out = false;
    for (size_t i = 0; !*out && i < from->count; i++) {
        if (slice_of[i] != slice_of[piece] &&
            compare_pieces(placer, tensor, &from->pieces[piece], &from->pieces[i], out, err) < 0)
            return -1;
    }
    return 0;
}

/* If the pieces look like copies of a whole tensor, sets *out to one that recurs. Ranks may also
 * have gathered only within groups. Where replicas differ, the first rank or the last may be the
 * odd one. */
static int find_repeat(struct placer *placer, const struct builder_tensor *from,
                       const uint32_t *slice_of, const struct model_tensor *tensor,
                       const struct builder_piece **out, struct error *err)
{
    const struct builder_piece *first = from->pieces, *last = &from->pieces[from->count - 1];
    bool first_recurs, last_recurs;

    if (first->form != last->form)
        return 0;
    if (recurs_in_another_slice(placer, from, slice_of, tensor, 0, &first_recurs, err) < 0)
        return -1;
    if (!first_recurs && !tensor->differs)
        return 0;
    if (recurs_in_another_slice(placer, from, slice_of, tensor, from->count - 1, &last_recurs,
                                err) < 0)
        return -1;
    if (last_recurs || (first_recurs && tensor->differs))
        *out = last_recurs ? last : first;
    return 0;
}

static int is_constant(struct placer *placer, const struct builder_piece *piece, bool *out,
                       struct error *err)
{
    uint8_t key[BUILDER_DIGEST_SIZE + sizeof piece->form];
    const void *kept;

    memcpy(key, piece->digest, BUILDER_DIGEST_SIZE);
    memcpy(key + BUILDER_DIGEST_SIZE, &piece->form, sizeof piece->form);
    *out = table_get(&placer->constants, key, sizeof key, NULL);
    if (*out)
        return 0;
    if (piece_bytes_constant(&placer->bytes, stored(placer, piece), form_of(placer, piece), out,
                             err) < 0)
        return -1;
    if (!*out)
        return 0;
    kept = arena_copy(&placer->constant_keys, key, sizeof key, err);
    return kept ? table_put(&placer->constants, kept, sizeof key, 0, err) : -1;
}

/* Nothing marks a file whose tensors were gathered before they were saved. But real slices repeat
 * each other only while they hold one constant, as a fresh moment or norm weight does. */
int examine_slices(struct placer *placer, const struct builder_tensor *from,
                   const struct layout_placement *placement, const struct model_tensor *tensor,
                   struct error *err)
{
    enum layout_kind kind = layout_kind(placer->builder->layout);
    const struct builder_piece *repeat = NULL;
    bool constant;

    /* These two state each slice's place beside the slice itself. */
    if (kind == LAYOUT_DCP || kind == LAYOUT_MINDFORMERS || placer->options->allow_equal_slices ||
        placement->slice_count < 2 || tensor->tensor.bytes == 0)
        return 0;
    name_sample_add(&placer->findings->split, from->name);
    if (!placement->sized &&
        find_repeat(placer, from, placement->slice_of, tensor, &repeat, err) < 0)
        return -1;
    if (!repeat)
        return 0;
    name_sample_add(&placer->findings->repeating, from->name);
    if (!should_read(placer, tensor))
        return 0;
    if (is_constant(placer, repeat, &constant, err) < 0)
        return error_wrap(err, "tensor '%s'", from->name);
    if (!constant)
        name_sample_add(&placer->findings->unsplit, from->name);
    return 0;
}

int examine_overlaps(struct placer *placer, struct model_tensor *tensor, struct error *err)
{
    bool same;

    if (tensor->differs || tensor_is_value(&tensor->tensor) || !should_read(placer, tensor))
        return 0;
    if (piece_bytes_agree(&placer->bytes, placer->builder->files, tensor, &same, err) < 0)
        return error_wrap(err, "tensor '%s'", tensor->tensor.name);
    tensor->differs = !same;
    placer->findings->bytes_differ |= !same;
    return 0;
}
