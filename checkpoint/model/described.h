/* Builds a model from its description, in place of a source layout. */
#ifndef CHECKPOINT_MODEL_DESCRIBED_H
#define CHECKPOINT_MODEL_DESCRIBED_H

#include "checkpoint/model/place.h"

/* Where a description uses a piece. */
struct described_use {
    uint32_t tensor, piece; /* Places in the description. */
};

/* Gives a zeroed builder its layout and its tensors. It borrows the description. The caller then
 * adds `file_count` files of rank 0 with described_add, and goes on to model_build. */
int described_start(struct model_builder *builder, const struct description *description,
                    size_t file_count, struct error *err);
/* Adds the next file. A piece that does not fit its description is "layout_mismatch". */
int described_add(struct model_builder *builder, const struct model_source *source, int64_t seq,
                  const struct file_record *record, struct error *err);
/* The uses of a file's pieces. */
const struct described_use *described_uses(const struct model_builder *builder, size_t file,
                                           size_t *count);

/* As place_tensor. */
int described_place(struct placer *placer, const struct builder_tensor *from,
                    struct model_tensor *out, struct error *err);

#endif
