/* The cuts of the tensors placed so far, by all that decides a cut: what the layout says of the
 * tensor, and the file and form of each piece. A job of thousands of ranks has few such cases. */
#ifndef CHECKPOINT_MODEL_KNOWN_CUTS_H
#define CHECKPOINT_MODEL_KNOWN_CUTS_H

#include "checkpoint/model/builder.h"

struct known_cut {
    const struct model_placement *cut;    /* Piece i is its holder i. NULL if none is known. */
    bool whole;                           /* Each piece is the whole tensor. */
    bool overlapping, saved_whole, sized; /* As in struct layout_placement. */
};

/* Ready when zeroed. */
struct known_cuts {
    struct arena arena;
    struct table by_key;
    struct known_cut *cuts;
    size_t count, capacity;
    struct buffer key; /* Of the tensor last looked for; empty if it can have none. */
};

int known_cuts_find(struct known_cuts *known, const struct model_builder *builder,
                    const struct builder_tensor *tensor, struct arena *scratch,
                    struct known_cut *out, struct error *err);
/* Notes the cut of the tensor that was last looked for, if there was one. */
int known_cuts_add(struct known_cuts *known, struct known_cut cut, struct error *err);
void known_cuts_release(struct known_cuts *known);

#endif
