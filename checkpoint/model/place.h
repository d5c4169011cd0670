/* Places the pieces of one tensor, and compares its copies. */
#ifndef CHECKPOINT_MODEL_PLACE_H
#define CHECKPOINT_MODEL_PLACE_H

#include "checkpoint/model/build.h"
#include "checkpoint/model/piece_bytes.h"
#include "checkpoint/model/placements.h"

/* What the tensors of one model share while they are placed. */
struct placer {
    const struct model_builder *builder;
    const struct model_order *order;
    struct arena *home; /* The model's. */
    struct placement_table placements;
    struct arena scratch;
    struct model_findings *findings;
    struct piece_bytes bytes;
    /* The forms and digests of pieces that proved constant. Fresh optimizer state has few. */
    struct table constants;
    struct arena constant_keys;
};

int place_tensor(struct placer *placer, const struct builder_tensor *from, struct model_tensor *out,
                 struct error *err);

/* Whether a fitted layout would give some rank only a part of a tensor of that shape. */
int place_would_split(const struct layout *layout, const char *name, struct shape whole, bool *out,
                      struct error *err);

#endif
