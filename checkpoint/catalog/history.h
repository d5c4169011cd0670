/* A run's history: the scores and the stored statistics of each commit. It reads no weights. */
#ifndef CHECKPOINT_CATALOG_HISTORY_H
#define CHECKPOINT_CATALOG_HISTORY_H

#include "checkpoint/catalog/listing.h"

/* {"versions": [{"name", "id", "committed_at", "scores", "pending", "nan", "inf", "norm",
 * "previous", "least_change"}], "next"}, the oldest first. "previous" names the last version before
 * it that has a norm, which "least_change" compares it with. What is not known is null.
 * ERROR_NOT_FOUND if the run has no commit. The caller ends *out with json_decref. */
int history_list(struct store *store, const char *run, struct page page, json_t **out,
                 struct error *err);

#endif
