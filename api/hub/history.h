/* A run's tags and commits as the hub's git-like lists. The caller ends each *out with
 * json_decref. */
#ifndef API_HUB_HISTORY_H
#define API_HUB_HISTORY_H

#include <jansson.h>

#include "checkpoint/catalog/version.h"

/* The branch "main", which points at `latest`, and the run's tags. */
int hub_history_refs(const struct version *latest, json_t **out, struct error *err);
/* The version and the commits before it, the newest first. */
int hub_history_commits(const struct version *version, json_t **out, struct error *err);

#endif
