/* What the reports share. Each function that gives JSON gives NULL if memory runs out. */
#ifndef CHECKPOINT_REPORT_JSON_H
#define CHECKPOINT_REPORT_JSON_H

#include <jansson.h>

#include "checkpoint/plan/tensor_set.h"

json_t *report_shape(struct shape shape);
json_t *report_selection(struct selection selection);
/* {"name", "dtype", "shape", "bytes"}, and "kind" for what a dtype does not tell. */
json_t *report_tensor(const struct tensor *tensor);
json_t *report_names(const char *const *names, size_t count);

/* The first output whose name sorts after `after`, which may be NULL. */
size_t report_first_after(const struct tensor_set *set, const char *after);
/* The "next" of a page that ends before output `end`. */
json_t *report_next(const struct tensor_set *set, size_t end);

#endif
