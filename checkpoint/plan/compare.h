/* Whether two stored tensors are equal in dtype, shape and bits, however each is cut. */
#ifndef CHECKPOINT_PLAN_COMPARE_H
#define CHECKPOINT_PLAN_COMPARE_H

#include "checkpoint/plan/inputs.h"

/* Each tensor belongs to the model of its recipe. Digests settle it where they can; otherwise both
 * are read up to the first difference. Copies that differ need their recipe's replicas=. */
int compare_tensors(const struct view_inputs *a_inputs, const struct model_tensor *a,
                    const struct view_inputs *b_inputs, const struct model_tensor *b, bool *same,
                    struct error *err);

#endif
