/* The statistics of a model's whole tensors, computed once. They are kept in the index, unless a
 * file of the model is encrypted: then they stay in memory, and only the key finds them. */
#ifndef CHECKPOINT_REPORT_MODEL_STATS_H
#define CHECKPOINT_REPORT_MODEL_STATS_H

#include <stdatomic.h>

#include "checkpoint/plan/inputs.h"

struct tensor_stats {
    uint64_t nan, inf;
    double max_abs, norm;
};

struct model_stats {
    struct cached cached;
    struct buffer stored;
};

bool model_stats_need_key(const struct model *model);
/* The inputs have their model. Of copies that differ, the first counts. The work ends early with
 * ERROR_UNAVAILABLE once *stop is set; `stop` may be NULL. End *out with model_stats_close, which
 * accepts NULL. */
int model_stats_open(const struct view_inputs *inputs, const atomic_bool *stop,
                     const struct model_stats **out, struct error *err);
void model_stats_close(const struct model_stats *stats);
/* By the tensor's place in the model. All is 0 for one that has no statistics. */
struct tensor_stats model_stats_at(const struct model_stats *stats, size_t tensor);

#endif
