/* Whether Transformers' from_pretrained finds, among some tensors, the model that a config.json
 * describes. It only warns about a weight that it lacks, and starts that one from random values.
 *
 * Only what is known to be wrong is refused. A config of another family or class passes. A
 * quantized model must have its norms, and some tensor for each matrix that is not an expert's. */
#ifndef ENGINES_FIT_H
#define ENGINES_FIT_H

#include "base/buffer.h"
#include "base/tensor.h"

/* A misfit is ERROR_IMPOSSIBLE: "missing_tensor", "config_mismatch" for another shape, or
 * "unknown_tensor" for a weight inside the layers that loading would ignore. */
int fit_check(struct bytes config, const struct tensor *tensors, size_t count, struct error *err);

#endif
