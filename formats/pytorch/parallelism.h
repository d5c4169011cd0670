/* What the pickle of a trainer says about how the job cut its model. */
#ifndef FORMATS_PYTORCH_PARALLELISM_H
#define FORMATS_PYTORCH_PARALLELISM_H

#include "formats/pytorch/pickle.h"

/* "tensor", "pipeline" or "expert" if Megatron's `args` or DeepSpeed's own keys say that the file
 * holds only a part of the model. Otherwise NULL. */
const char *parallelism_stated(const struct pickle_value *saved);

#endif
