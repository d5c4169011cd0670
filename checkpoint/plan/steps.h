/* The steps that turn stored tensors into a view's. Each takes the tensors of a set that is not yet
 * shared and gives the set new ones, in its arena and sorted by name. The old list is left as it
 * was, since other sets may share it. A step that the request does not ask for does nothing. */
#ifndef CHECKPOINT_PLAN_STEPS_H
#define CHECKPOINT_PLAN_STEPS_H

#include "checkpoint/plan/tensor_set.h"

typedef int plan_step(const struct view_inputs *inputs, struct tensor_set *set, struct error *err);

/* include= and exclude=. */
plan_step step_filter;
/* name_map=, with a plain map. */
plan_step step_rename;
/* name_map=, with a map that has rules. It starts anew from the model's tensors, since those that
 * the filters leave out still count for its checks. */
plan_step step_map_rules;
/* layout=source: each whole stored tensor becomes what the set's rank uploaded of it. */
plan_step step_source_layout;
/* layout=NAME: each tensor becomes the share of the set's rank. */
plan_step step_layout;
/* Strings and single values, which may differ between ranks, become the copy of the set's rank. */
plan_step step_choose_copies;
/* engine=, which also casts, since the engine decides what it holds in the model's dtype. */
plan_step step_engine;
/* dtype=. It spares tensors of one element or none, and all that are no weights. */
plan_step step_cast;
/* slice=, written as in numpy: "0:4,:,8:", "3", "-2:". Bad syntax is ERROR_BAD_REQUEST. A bound
 * outside the tensor is ERROR_IMPOSSIBLE, where numpy would quietly give less. */
plan_step step_slice;
/* The same for one tensor and any such text. The new expression is in the set's arena. */
int step_slice_tensor(struct tensor_set *set, const char *text, struct named_expr *tensor,
                      struct error *err);

/* Changes one tensor in place, and leaves its expression NULL if the set is to lose it. */
typedef int step_change(const struct view_inputs *inputs, struct tensor_set *set,
                        struct named_expr *tensor, struct error *err);

/* For a step that treats each tensor on its own. */
int step_each(const struct view_inputs *inputs, struct tensor_set *set, step_change *change,
              struct error *err);
/* Gives the tensor an expression that was just made, or names it in the error if that is NULL. */
int step_replace(struct named_expr *tensor, const struct expr *expr, struct error *err);

#endif
