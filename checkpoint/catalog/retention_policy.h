/* A retention policy as JSON: {"keep_last", "keep_every_minutes", "keep_best"}. */
#ifndef CHECKPOINT_CATALOG_RETENTION_POLICY_H
#define CHECKPOINT_CATALOG_RETENTION_POLICY_H

#include <jansson.h>

#include "storage/index/retention.h"

/* Null stands for a setting that is left out. A policy with no setting is ERROR_BAD_REQUEST. */
int retention_policy_read(json_t *request, struct retention_policy *out, struct error *err);
/* NULL if memory runs out. */
json_t *retention_policy_json(const struct retention_policy *policy);

#endif
