/* Random tensors cut at random, and a model of selections that works element by element. */
#ifndef TESTS_UNIT_RESHARD_MODEL_H
#define TESTS_UNIT_RESHARD_MODEL_H

#include "reshard/selection.h"

#define MODEL_PADDING UINT64_MAX

enum { MODEL_MOST_SLICES = 24 };

struct model {
    struct arena arena;
    uint64_t random;
    struct shape whole;
    struct selection slices[MODEL_MOST_SLICES]; /* They cover the tensor exactly. */
    size_t slice_count;
};

/* Up to four dimensions; slices are staggered, in several runs, out of order, padded or empty. */
void model_init(struct model *model, uint64_t seed);
void model_release(struct model *model);
void *model_alloc(struct model *model, size_t count, size_t item_size);
/* Any selection of the tensor: its intervals may repeat, descend and reach into padding. */
struct selection model_any_selection(struct model *model);
/* For each element of the dense piece, its row-major position in the tensor or MODEL_PADDING. */
uint64_t *model_positions(struct model *model, struct selection selection, size_t *count);

#endif
