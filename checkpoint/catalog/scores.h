/* Scores: named numbers, such as an evaluation's loss, that are attached to a commit afterwards.
 * They are no part of its id. */
#ifndef CHECKPOINT_CATALOG_SCORES_H
#define CHECKPOINT_CATALOG_SCORES_H

#include <jansson.h>

#include "base/buffer.h"
#include "checkpoint/store.h"
#include "storage/index/scores.h"

/* Adds or replaces those of the body, {NAME: number}, all or none. *out is {"run", "version", "id",
 * "scores"}, which the caller ends with json_decref. */
int scores_put(struct store *store, const char *run, const char *reference, struct bytes body,
               json_t **out, struct error *err);
int scores_check_name(const char *name, struct error *err);
/* {NAME: number}, or NULL if memory runs out. */
json_t *scores_json(struct scores scores);

#endif
