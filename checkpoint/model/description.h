/* A description lists a model's whole tensors, and the pieces of its files that make up each.
 *
 * It takes the place of a source layout where a framework's own metadata says what lies where, as
 * in a PyTorch distributed checkpoint or a DeepSpeed ZeRO folder. A file may hold several pieces of
 * one tensor, a piece may serve several tensors, and pieces that no tensor names are left out.
 * Commit proves that each tensor is covered exactly once and stores the description, so the
 * metadata is never read again. A described model has one rank, which holds whole tensors. */
#ifndef CHECKPOINT_MODEL_DESCRIPTION_H
#define CHECKPOINT_MODEL_DESCRIPTION_H

#include "base/buffer.h"
#include "base/tensor.h"

/* Either a box or a stretch. One tensor has only boxes or only stretches. */
struct described_piece {
    uint32_t file;  /* Its place among the model's files. */
    uint32_t piece; /* Its place among the pieces of that file's record. */
    /* A box is all of the piece, and lies at `offsets` in the tensor. Both lists have an entry for
     * each dimension of the tensor. `sizes` is the piece's shape, give or take dimensions of
     * length 1. */
    const uint64_t *offsets, *sizes;
    /* A stretch is `count` elements of a dense piece, from its element `first` on. A tensor's
     * stretches follow each other in its row-major order. */
    uint64_t first, count;
};

struct described_tensor {
    const char *name;
    struct shape shape;
    /* Its pieces have one type. If that is another than this, they are cast as they are read. */
    enum dtype dtype;
    bool of_stretches;
    const struct described_piece *pieces; /* None is needed if it has no elements. */
    size_t piece_count;
};

/* Everything is borrowed. */
struct description {
    const struct described_tensor *tensors; /* In any order. */
    size_t tensor_count;
    /* For the manifest's `source`. These are not part of the stored form. */
    const char *kind, *found_in;
    uint32_t ranks;
};

/* The stored form, in the arena. */
int description_encode(const struct description *description, struct arena *arena,
                       struct bytes *out, struct error *err);
/* *out lives in the arena. */
int description_decode(struct bytes encoded, struct arena *arena, struct description *out,
                       struct error *err);

#endif
