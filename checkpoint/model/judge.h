/* Whether a name map and a layout apply to a whole model; layouts/verdict.h has the rules. */
#ifndef CHECKPOINT_MODEL_JUDGE_H
#define CHECKPOINT_MODEL_JUDGE_H

#include "checkpoint/model/model.h"
#include "layouts/name_map.h"
#include "layouts/verdict.h"

/* Either document may be NULL. The layout sees the new names. A name map that has keys must match
 * some tensor. *out lives in the arena. */
int model_judge(const struct model *model, const struct name_map *map, const struct layout *layout,
                struct arena *arena, struct layout_verdict *out, struct error *err);
/* Fails with "layout_mismatch" if the model's source layout does not apply to it. This is for a
 * new reading of some files, never for the one that a commit recorded. */
int model_check_source(const struct model *model, struct error *err);

#endif
