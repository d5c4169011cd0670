/* Which of a version's files belong to one of its models. */
#ifndef CHECKPOINT_EXPORT_PACKS_MODEL_FILES_H
#define CHECKPOINT_EXPORT_PACKS_MODEL_FILES_H

#include "checkpoint/plan/inputs.h"

/* *out, in the arena, has a flag for each file of the contents, which must be loaded. It is set for
 * the weights of the request's model, the indexes and layouts that describe them, and its side
 * files. */
int model_files_mark(const struct view_inputs *inputs, struct arena *arena, const bool **out,
                     struct error *err);

#endif
