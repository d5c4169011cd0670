/* At ZeRO stages 1 and 2 the model file also holds the trained weights, rounded to the type that
 * they were trained in. They show whether it is of the same step as the optimizer's files. */
#ifndef CHECKPOINT_COMMIT_ZERO_MODULE_H
#define CHECKPOINT_COMMIT_ZERO_MODULE_H

#include "checkpoint/model/model.h"

/* Compares the first elements of each tensor of the merged model with those in the model file. A
 * NaN differs from nothing. */
int zero_module_differs(struct store *store, const struct model *merged,
                        const struct file_row *model_file, bool *out, struct error *err);

#endif
