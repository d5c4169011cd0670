/* What the pickles of a DeepSpeed ZeRO checkpoint say about its weights.
 *
 * A pickle that DeepSpeed's own zero_to_fp32.py could not read is ERROR_BAD_FORMAT. One that holds
 * only a part of a model is ERROR_IMPOSSIBLE, and the message names the kind of parallelism. */
#ifndef FORMATS_PYTORCH_ZERO_H
#define FORMATS_PYTORCH_ZERO_H

#include "formats/pytorch/pickle.h"

/* The names of tensors in a model file begin with one of these, and go on with a parameter's. */
#define ZERO_MODULE "module."
#define ZERO_FRAGMENTS "frozen_param_fragments."

struct zero_parameter {
    const char *name;
    struct shape shape;
    uint64_t elements;
    uint64_t padding; /* Unused elements that follow it in its flat group. */
};

struct zero_group {
    struct zero_parameter *parameters;
    size_t count;
};

struct zero_alias {
    const char *name, *target;
};

/* It lives in the arena, and borrows from both pickles. */
struct zero_state {
    bool partitions_parameters; /* Stage 3. */
    uint32_t ranks;
    /* A rank's part of flat group N is the tensor of its optimizer file named this and N. */
    const char *flat_prefix;
    /* How many steps the optimizer has taken; -1 if its pickle has no such number. PyTorch's own
     * optimizers keep it in the tensor named `step_name`. */
    int64_t step;
    const char *step_name;
    int64_t model_step; /* The engine's own count, from the model file; -1 if that has none. */
    struct zero_group *groups; /* The trained parameters. */
    size_t group_count;
    struct zero_group frozen;
    bool lists_frozen; /* Stage 1 does not. */
    const char **buffers;
    size_t buffer_count;
    struct zero_alias *aliases;
    size_t alias_count;
};

/* Starts *out from any rank's optimizer file. */
int zero_read_optimizer(const struct pickle *optimizer, struct zero_state *out, struct error *err);
/* Completes it from the same pickle and that of rank 0's model file. */
int zero_read_model(const struct pickle *optimizer, const struct pickle *model, struct arena *arena,
                    struct zero_state *state, struct error *err);

#endif
