/* Gives a name map with rules a model's tensors, its config and its switches. */
#ifndef CHECKPOINT_PLAN_MAPPING_H
#define CHECKPOINT_PLAN_MAPPING_H

#include "checkpoint/plan/inputs.h"

/* For a request with both such a map and a stored layout: judges the layout by what the map makes
 * of the whole model, and fills the verdict. What the map cannot take is left for step_map_rules to
 * refuse, if the filters admit it. */
int mapping_judge(const struct view_inputs *inputs, struct view_verdict *verdict,
                  struct error *err);
/* The weight that a tensor of the map's result is optimizer state of, or NULL. */
const struct tensor *mapping_weight_of(const struct view_verdict *verdict, const char *name);

#endif
