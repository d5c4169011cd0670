/* An engine's built-in plan, turned into a share. */
#ifndef CHECKPOINT_PLAN_ENGINE_H
#define CHECKPOINT_PLAN_ENGINE_H

#include "checkpoint/plan/tensor_set.h"

/* Fills a share that has its rank and nothing more. */
int engine_step(const struct view_inputs *inputs, struct tensor_set *set, struct error *err);

#endif
