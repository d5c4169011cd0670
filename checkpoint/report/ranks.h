/* The parts of a plan that speak of ranks. The caller ends each *out with json_decref. */
#ifndef CHECKPOINT_REPORT_RANKS_H
#define CHECKPOINT_REPORT_RANKS_H

#include <jansson.h>

#include "checkpoint/catalog/listing.h"
#include "checkpoint/report/json.h"

/* Source ranks whose files are enough to make the share, ascending. */
int report_source_ranks(const struct view_inputs *inputs, const struct tensor_set *set,
                        json_t **out, struct error *err);

/* [{"tensor_count", "tensors", "groups"}]: which ranks hold equal shares, under layout= or else as
 * stored. Once `room` tensors are named, an entry names only its first. */
int report_replica_groups(const struct view_inputs *inputs, struct report_chosen chosen,
                          size_t room, json_t **out, struct error *err);

/* Sets "tensors" and "next": each tensor's selections beside the stored slices and their ranks.
 * A page ends early once it has named very many slices and ranks. `only`, unless it is NULL,
 * keeps the tensors that have that name or come from a stored tensor of that name. */
int report_slices(const struct view_inputs *inputs, const struct tensor_set *set, const char *only,
                  struct page page, json_t **reply, struct error *err);

#endif
