/* Compares two tensors, however each is cut. */
#ifndef CHECKPOINT_PLAN_COMPARE_H
#define CHECKPOINT_PLAN_COMPARE_H

#include "checkpoint/plan/inputs.h"
#include "reshard/expr.h"

/* Whether they are equal in dtype, flags, shape and size. */
bool compare_types(const struct tensor *a, const struct tensor *b);

/* Whether two stored tensors are equal in dtype, shape and bits, however each is cut. Each belongs
 * to the model of its inputs. Digests settle it where they can; otherwise both are read up to the
 * first difference. Copies that differ need their request's replicas=. */
int compare_tensors(const struct view_inputs *a_inputs, const struct model_tensor *a,
                    const struct view_inputs *b_inputs, const struct model_tensor *b, bool *same,
                    struct error *err);
/* The same for two tensors of one view, which are always read. */
int compare_computed(const struct view_inputs *inputs, const struct named_expr *a,
                     const struct named_expr *b, bool *same, struct error *err);

#endif
