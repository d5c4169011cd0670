/* What the reports share. Each function that gives JSON gives NULL if memory runs out. */
#ifndef CHECKPOINT_REPORT_JSON_H
#define CHECKPOINT_REPORT_JSON_H

#include <jansson.h>

#include "checkpoint/plan/tensor_set.h"

json_t *report_shape(struct shape shape);
json_t *report_selection(struct selection selection);
/* {"name", "dtype", "shape", "bytes"}, and "kind" for what a dtype does not tell. */
json_t *report_tensor(const struct named_expr *named);
json_t *report_names(const char *const *names, size_t count);

/* Where a part lies in its stored tensor; NULL if it is all of it. */
const struct selection *report_selection_of(struct expr_part part);

/* The "next" of a page that ends before tensor `end`. */
json_t *report_next(const struct tensor_set *set, size_t end);

/* The chosen tensors under their new names, in the order of their stored ones. */
struct report_chosen {
    const struct named_expr *tensors;
    size_t count;
};

/* *out lives in the inputs' arena. */
int report_chosen(struct view_inputs *inputs, struct report_chosen *out, struct error *err);
/* The stored tensor that a chosen one is. */
const struct model_tensor *report_source(const struct named_expr *chosen);

#endif
