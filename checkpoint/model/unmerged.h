/* Tensors that lie in a model's files as if they were whole, but are only one process's part. */
#ifndef CHECKPOINT_MODEL_UNMERGED_H
#define CHECKPOINT_MODEL_UNMERGED_H

#include "checkpoint/model/build.h"

/* Sets `unmerged` and `differs` in those of `tensors`, which are the model's own, and adds their
 * names to `found`. */
int unmerged_mark(const struct model *model, struct model_tensor *tensors,
                  const struct model_options *options, struct name_sample *found,
                  struct error *err);

#endif
