/* The settings in a version's MindFormers YAML files, with what they inherit through base_config.
 */
#ifndef CHECKPOINT_PLAN_MINDFORMERS_SETTINGS_H
#define CHECKPOINT_PLAN_MINDFORMERS_SETTINGS_H

#include "base/json.h"
#include "checkpoint/plan/inputs.h"

/* Sets *out as job_settings_read describes. A file that another inherits from is no job's own. */
int mindformers_settings_read(const struct view_inputs *inputs, json_t **out, struct error *err);

#endif
