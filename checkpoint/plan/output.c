#include "checkpoint/plan/output.h"

int output_part_init(const struct model *model, const struct model_tensor *source,
                     const struct selection *selection, int64_t rank, struct arena *arena,
                     struct output_part *out, struct error *err)
{
    *out = (struct output_part){.source = source, .stored = &source->tensor};
    if (tensor_is_opaque(&source->tensor)) {
        out->piece = model_slice_piece(model, source, 0, rank);
        return 0;
    }
    if (selection && source->tensor.dtype != DTYPE_STR &&
        !selection_is_whole(*selection, source->tensor.shape)) {
        out->selection = arena_copy(arena, selection, sizeof *selection, err);
        return out->selection ? 0 : -1;
    }
    if (tensor_is_value(&source->tensor)) {
        struct tensor *stored = arena_alloc(arena, 1, sizeof *stored, err);

        if (!stored)
            return -1;
        out->piece = model_value(model, source, rank, stored);
        out->stored = stored;
    }
    return 0;
}

enum dtype output_dtype(const struct tensor *stored, enum dtype cast)
{
    uint64_t count = 0;

    if (cast == DTYPE_NONE || !dtype_is_castable(stored->dtype) || tensor_is_opaque(stored))
        return stored->dtype;
    return shape_elements(stored->shape, &count) && count > 1 ? cast : stored->dtype;
}

int output_init(const char *name, const struct output_part *part, enum dtype dtype,
                struct arena *arena, struct output *out, struct error *err)
{
    *out = (struct output){.tensor = *part->stored, .part_count = 1, .rounds = 1};
    out->tensor.name = name;
    out->parts = arena_copy(arena, part, sizeof *part, err);
    if (!out->parts)
        return -1;
    if (tensor_is_opaque(part->stored) || part->stored->dtype == DTYPE_STR)
        return 0;
    out->tensor.dtype = dtype;
    out->tensor.flags &= ~(uint32_t)TENSOR_WIDE_BF16;
    if (part->selection && selection_shape(*part->selection, arena, &out->tensor.shape, err) < 0)
        return -1;
    if (!shape_bytes(out->tensor.shape, dtype, &out->tensor.bytes))
        return error_set(err, ERROR_IMPOSSIBLE,
                         "tensor \"%s\": this cut of its %s elements is no whole number of bytes, "
                         "or is too large; cut it elsewhere",
                         name, dtype_name(dtype));
    return 0;
}

static void hash_part(const struct output_part *part, struct hasher *hasher)
{
    const struct selection *selection = part->selection;

    hasher_add_text(hasher, part->source ? part->source->tensor.name : NULL);
    hasher_add_text(hasher, part->piece.file ? part->piece.file->path : NULL);
    hasher_add_u64(hasher, part->piece.file ? part->piece.location : 0);
    hasher_add_u64(hasher, selection ? selection->ndim : UINT64_MAX);
    for (uint32_t dim = 0; selection && dim < selection->ndim; dim++) {
        const struct selection_axis *axis = &selection->axes[dim];

        hasher_add_u64(hasher, axis->count);
        hasher_add(hasher, axis->intervals, axis->count * sizeof *axis->intervals);
    }
}

void output_hash(const struct output *output, struct hasher *hasher)
{
    const uint64_t facts[] = {output->tensor.dtype, output->tensor.bytes, output->part_count,
                              output->rounds};

    hasher_add(hasher, facts, sizeof facts);
    if (output->part_count == 0)
        hasher_add(hasher, output->constant, output->tensor.bytes);
    for (size_t i = 0; i < output->part_count; i++)
        hash_part(&output->parts[i], hasher);
}
