#include "checkpoint/plan/leaf.h"

const struct expr *leaf_expr(struct leaf leaf, const struct tensor *stored, struct arena *arena,
                             struct error *err)
{
    struct leaf *copy = arena_alloc(arena, 1, sizeof *copy, err);

    if (!copy)
        return NULL;
    *copy = leaf;
    return expr_stored(stored, copy, arena, err);
}

const struct expr *leaf_choose_copy(const struct expr *in, int64_t rank, struct arena *arena,
                                    struct error *err)
{
    if (!in || in->op != EXPR_STORED || leaf_first(in)->piece.file)
        return in;

    struct leaf leaf = *leaf_first(in);
    struct tensor *stored;

    if (tensor_is_opaque(in->stored)) {
        leaf.piece = model_slice_piece(leaf.model, leaf.source, 0, rank);
        return leaf_expr(leaf, in->stored, arena, err);
    }
    if (!tensor_is_value(in->stored))
        return in;
    stored = arena_alloc(arena, 1, sizeof *stored, err);
    if (!stored)
        return NULL;
    leaf.piece = model_value(leaf.model, leaf.source, rank, stored);
    return leaf_expr(leaf, stored, arena, err);
}

const struct leaf *leaf_first(const struct expr *expr)
{
    return expr_part_count(expr) > 0 ? expr_part_at(expr, 0).leaf : NULL;
}

struct model_piece leaf_piece(const struct leaf *leaf, size_t slice, int64_t rank)
{
    if (leaf->piece.file)
        return leaf->piece;
    return model_slice_piece(leaf->model, leaf->source, slice, rank);
}

bool leaf_is_one_piece(const struct leaf *leaf)
{
    const struct model_tensor *source = leaf->source;

    return leaf->piece.file ||
           (source->slice_count == 1 &&
            selection_is_whole(source->slices[0].selection, source->tensor.shape));
}

int leaf_slices(const void *handle, struct arena *arena, struct program_storage *out,
                struct error *err)
{
    const struct leaf *leaf = handle;
    const struct model_tensor *source = leaf->source;
    struct selection *slices;

    out->dtype = source ? source->stored_dtype : DTYPE_NONE;
    if (leaf->piece.file || !source) {
        out->strides = leaf->piece.strides ? &leaf->piece.strides : NULL;
        return 0;
    }
    if (source->strides) {
        const uint64_t **strides = arena_alloc(arena, source->slice_count, sizeof *strides, err);

        if (!strides)
            return -1;
        for (size_t i = 0; i < source->slice_count; i++)
            strides[i] = leaf_piece(leaf, i, RANK_NONE).strides;
        out->strides = strides;
    }
    if (leaf_is_one_piece(leaf))
        return 0;
    slices = arena_alloc(arena, source->slice_count, sizeof *slices, err);
    if (!slices)
        return -1;
    for (size_t i = 0; i < source->slice_count; i++)
        slices[i] = source->slices[i].selection;
    out->slices = slices;
    out->count = source->slice_count;
    return 0;
}

void leaf_hash(const void *leaf, struct hasher *hasher)
{
    const struct leaf *own = leaf;

    hasher_add_text(hasher, own->source ? own->source->tensor.name : NULL);
    hasher_add_text(hasher, own->piece.file ? own->piece.file->path : NULL);
    hasher_add_u64(hasher, own->piece.file ? own->piece.location : 0);
    /* A square matrix and its transpose start at one location, and have one shape. */
    if (!own->source && own->piece.strides)
        hasher_add_text(hasher, own->name);
}
