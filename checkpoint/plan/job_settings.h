/* The settings that a training job left in a version: MindFormers' YAML, or Megatron's `args`. */
#ifndef CHECKPOINT_PLAN_JOB_SETTINGS_H
#define CHECKPOINT_PLAN_JOB_SETTINGS_H

#include "base/json.h"
#include "checkpoint/plan/inputs.h"

#define JOB_SETTINGS_FAULT ""

/* Reads the kind of settings that the request's name map names, if any. *out is an object from each
 * such file's path to an object of the map's switches that it sets. If that has JOB_SETTINGS_FAULT,
 * its text says why the other switches are unknown. The caller ends *out with json_decref. */
int job_settings_read(const struct view_inputs *inputs, json_t **out, struct error *err);

#endif
