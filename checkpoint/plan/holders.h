/* Which ranks may hold which of a request's chosen tensors. A caller that goes through every rank
 * of a layout with stages then plans, for each, only the tensors of its own stage. */
#ifndef CHECKPOINT_PLAN_HOLDERS_H
#define CHECKPOINT_PLAN_HOLDERS_H

#include "checkpoint/plan/inputs.h"

struct holders {
    const uint8_t *bits; /* A row for each rank; NULL if any rank may hold any tensor. */
    size_t row_size;
    uint64_t pieces; /* How many pairs of a rank and a tensor that makes. */
};

/* Needs the chosen tensors. *out borrows from the arena. */
int holders_find(const struct view_inputs *inputs, struct arena *arena, struct holders *out,
                 struct error *err);
/* `tensor` is an index of the chosen tensors. False only if the rank surely lacks it. */
bool holders_may_hold(const struct holders *holders, int64_t rank, size_t tensor);

#endif
