/* The parts of a model that only this folder sees. */
#ifndef CHECKPOINT_MODEL_PRIVATE_H
#define CHECKPOINT_MODEL_PRIVATE_H

#include "base/cache.h"
#include "checkpoint/model/model.h"

struct model_private {
    struct model model;
    struct cached cached;
    struct arena arena; /* Owns all that the model points to, but for the layout. */
    struct layout *layout;
    const char *unsplit; /* The first tensor that seems to be whole on each rank, or NULL. */
};

/* The `destroy` of a model's `cached`. */
void model_destroy(struct cached *cached);

/* `files` are those of the tensor's model. */
struct model_piece model_copy_piece(const struct model_file *files,
                                    const struct model_tensor *tensor, uint32_t copy);

/* Which files hold which slices of a tensor of some shape. Tensors share it. */
struct model_placement {
    struct shape whole;
    uint32_t slice_count, copy_count;
    const struct model_slice *slices;
    const uint32_t *files;
    /* For each holder, from the lowest rank up: its copy, and that copy's slice. */
    const uint32_t *holder_copies, *holder_slices;
    struct digest digest; /* Of the shape and the selections in order; not of the files. */
    uint64_t fingerprint; /* Of each file's selection, whatever the order of the slices. */
    bool has_unread;      /* Some stored elements are padding, or repeat those of another slice. */
};

#endif
