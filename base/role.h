/* What a tensor is to its model, by the one table of the frameworks' naming conventions.
 *
 * Some views leave training state out, so a name that may be a weight's counts as a weight until
 * the model's other names show otherwise. "adam_m.fc.weight" is always optimizer state, but
 * "moments.0.weight" is only if "0.weight" exists. Nothing here allocates. */
#ifndef BASE_ROLE_H
#define BASE_ROLE_H

#include <stdbool.h>
#include <stddef.h>

#include "base/limits.h"
#include "base/table.h"
#include "base/tensor.h"

enum role_kind {
    ROLE_WEIGHT,          /* Also a buffer, and whatever no convention names. */
    ROLE_QUANTIZATION,    /* A scale or a zero point: part of the model, but never to be rounded. */
    ROLE_OPTIMIZER_STATE, /* Moments, accumulated gradients, master weights. */
    ROLE_STEP_COUNTER,
    ROLE_EPOCH_COUNTER,
    ROLE_TRAINING_STATE, /* A learning rate, a loss scale, random state, a data loader's place. */
};

/* Factored optimizer state has one value for each of its weight's rows, or each of its columns. */
enum role_factor { ROLE_UNFACTORED, ROLE_BY_ROWS, ROLE_BY_COLUMNS };

struct role {
    enum role_kind kind;
    /* Where the name of the weight that it belongs to lies inside its own name. The size is 0 if
     * it names none. PyTorch's step counter for each weight has one too. */
    size_t weight_start, weight_size;
    /* It counts as a weight, but begins as optimizer state does, with "moments." for example. Only
     * a caller that has found all of the model's weights elsewhere may leave it out. */
    bool resembles_state;
    enum role_factor factor;
    /* NULL, or what the weight's name has in front of that part. A distributed PyTorch save calls
     * a weight "model.fc.weight", and its state "optimizer.state.fc.weight.exp_avg". */
    const char *weight_scope;
};

/* Says whether the model has a tensor of that name, which is `size` bytes and has no NUL after
 * it. A zeroed one knows no names. */
struct role_lookup {
    bool (*exists)(const void *context, const char *name, size_t size);
    const void *context;
};

/* A look-up among the keys of a table, which it borrows. */
struct role_lookup role_lookup_in(const struct table *names);
/* A look-up that finds every name, for a caller that checks the weight's name by other means. */
struct role_lookup role_lookup_any(void);

struct role role_of(const char *name, struct role_lookup lookup);
/* The same, helped by the shape and flags: a tensor "step" of many elements is no counter. */
struct role role_of_tensor(const struct tensor *tensor, struct role_lookup lookup);

enum { ROLE_NAME_SIZE = LIMIT_TENSOR_NAME + 1 };

/* The name of the weight that the tensor `name` belongs to, written to `text`; NULL if none. */
const char *role_weight_name(struct role role, const char *name, char text[ROLE_NAME_SIZE]);

/* Whether only training needs it: true of all but weights and their quantization. */
bool role_is_state(struct role role);

#endif
