/* The names by which model= picks a model: "model", "model.fp16" or "consolidated" in the top
 * folder, and "unet", "unet.fp16" or "checkpoint-100/adapter_model" below it. */
#ifndef CHECKPOINT_SURVEY_NAMING_H
#define CHECKPOINT_SURVEY_NAMING_H

#include "checkpoint/survey/grouping.h"

/* Gives each candidate a name of its own, in the arena. An earlier one gets the plainer name. */
int naming_run(struct candidate_list *list, struct arena *arena, struct error *err);

#endif
