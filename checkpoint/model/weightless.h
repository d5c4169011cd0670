/* Whether a commit has no weights, so that `latest` passes over it. */
#ifndef CHECKPOINT_MODEL_WEIGHTLESS_H
#define CHECKPOINT_MODEL_WEIGHTLESS_H

#include "checkpoint/model/model.h"

/* Counters, optimizer state, strings and empty tensors are no weights; unread weights are. `main`
 * is NULL if the version has no main model with views, and `tensor_count` is the version's. */
bool weightless_judge(const struct file_row *files, size_t count, const struct model *main,
                      uint64_t tensor_count);

#endif
