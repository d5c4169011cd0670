/* Places the pieces of one tensor. */
#ifndef CHECKPOINT_MODEL_PLACE_H
#define CHECKPOINT_MODEL_PLACE_H

#include "checkpoint/model/build.h"
#include "checkpoint/model/known_cuts.h"
#include "checkpoint/model/piece_bytes.h"
#include "checkpoint/model/placements.h"

/* What the tensors of one model share while they are placed. */
struct placer {
    const struct model_builder *builder;
    const struct model_options *options;
    struct arena *home; /* The model's. */
    struct placement_table placements;
    struct known_cuts known;
    struct arena scratch;
    struct model_findings *findings;
    struct piece_bytes bytes;
    /* The forms and digests of pieces that proved constant. Fresh optimizer state has few. */
    struct table constants;
    struct arena constant_keys;
};

/* Places them by the builder's layout. */
int place_tensor(struct placer *placer, const struct builder_tensor *from, struct model_tensor *out,
                 struct error *err);

/* Some of a tensor's pieces, and the cut that they form: piece i is holder i. */
struct piece_group {
    const char *name;
    const struct builder_piece *pieces;
    struct placement_spec spec;
};

/* Proves the cut, and makes a tensor of it. */
int place_group(struct placer *placer, const struct piece_group *group, struct model_tensor *out,
                struct error *err);
/* Refuses pieces that cannot be joined because their types differ. */
int place_check_one_type(const struct placer *placer, const struct builder_tensor *from,
                         struct error *err);

/* Whether a fitted layout would give some rank only a part of a tensor of that shape. */
int place_would_split(const struct layout *layout, const char *name, struct shape whole, bool *out,
                      struct error *err);

#endif
