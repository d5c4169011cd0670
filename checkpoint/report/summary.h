/* What a model is made of, from its tensors' names, types and shapes alone. */
#ifndef CHECKPOINT_REPORT_SUMMARY_H
#define CHECKPOINT_REPORT_SUMMARY_H

#include <jansson.h>

#include "checkpoint/model/model.h"

/* Whether its elements count as the model's parameters: it is a weight or a buffer of numbers. */
bool summary_is_weight(const struct model *model, const struct tensor *tensor);

/* {"parameters", "dtypes": {dtype: parameters}, "state_bytes", "ranks", "copies_differ",
 * "encrypted"}. `name` is that of model=, or NULL. The caller ends *out with json_decref. */
int summary_report(const struct version *version, const char *name, json_t **out,
                   struct error *err);

#endif
