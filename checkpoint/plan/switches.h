/* The values of a name map's switches for one request. Each is what switches= states, else what the
 * job's own settings in the version say, else the map's default. */
#ifndef CHECKPOINT_PLAN_SWITCHES_H
#define CHECKPOINT_PLAN_SWITCHES_H

#include "base/json.h"
#include "checkpoint/plan/inputs.h"

struct switches {
    json_t *values;  /* For each of the map's switches. */
    json_t *origins; /* For each, "switches=", "default" or the path of a file. */
};

/* Needs the contents, and a map with rules. Settings that cannot be read or that disagree are
 * refused, unless switches= settles the matter. Whatever the outcome, the caller ends the zeroed
 * *out with switches_release. */
int switches_find(const struct view_inputs *inputs, struct switches *out, struct error *err);
void switches_release(struct switches *switches);

#endif
