/* The slice= parameter, written as in numpy: "0:4,:,8:", "3", "-2:". */
#ifndef CHECKPOINT_PLAN_SLICE_H
#define CHECKPOINT_PLAN_SLICE_H

#include "reshard/selection.h"

/* The box that the text picks of `whole`, and its shape, which lacks the dimensions that were given
 * a single index. Bad syntax is ERROR_BAD_REQUEST. A bound outside the tensor is ERROR_IMPOSSIBLE,
 * where numpy would quietly give less. */
int slice_parse(const char *text, struct shape whole, struct arena *arena, struct selection *box,
                struct shape *shape, struct error *err);

#endif
