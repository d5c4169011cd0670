/* A share: the tensors of one weights file, whether a whole model's or one rank's. */
#ifndef CHECKPOINT_PLAN_TENSOR_SET_H
#define CHECKPOINT_PLAN_TENSOR_SET_H

#include "checkpoint/plan/inputs.h"

struct tensor_set_dropped {
    const char *name, *reason;
};

/* A zeroed share is empty. It borrows from its recipe. */
struct tensor_set {
    struct output *outputs; /* Sorted by name. */
    size_t count;
    int64_t rank;         /* RANK_NONE for a whole model. */
    struct digest origin; /* Names the model or the file that the outputs come from. */
    const struct file_pair *metadata;
    size_t metadata_count;
    bool for_torch; /* The metadata says "format": "pt", which Transformers asks for. */

    /* From an engine's plan. */
    const char *file_name;
    const struct tensor_set_dropped *dropped;
    size_t dropped_count;
    const char *const *missing;
    size_t missing_count;

    struct arena arena;
    struct file_record *record; /* Owned; that of a file that is converted on its own. */
};

/* What `rank` gets of the chosen tensors; RANK_NONE where the recipe has no layout or engine.
 * Whatever the outcome, the caller ends *out with tensor_set_release. */
int tensor_set_build(const struct view_inputs *inputs, int64_t rank, struct tensor_set *out,
                     struct error *err);
/* The same for the tensors of one uploaded file, each as it is stored there. */
int tensor_set_of_file(const struct view_inputs *inputs, const struct file_row *file,
                       struct tensor_set *out, struct error *err);
void tensor_set_release(struct tensor_set *set);

/* NULL if there is none of that name. */
const struct output *tensor_set_find(const struct tensor_set *set, const char *name);

#endif
