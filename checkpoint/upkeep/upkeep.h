/* What a store does by itself, and what it reports about that. */
#ifndef CHECKPOINT_UPKEEP_UPKEEP_H
#define CHECKPOINT_UPKEEP_UPKEEP_H

#include <jansson.h>

#include "checkpoint/store.h"

enum { UPKEEP_TICK_SECONDS = 1 };

/* The schedule, progress and last results: `upkeep` in struct store. upkeep_free accepts NULL. */
struct upkeep;
int upkeep_new(struct upkeep **out, struct error *err);
void upkeep_free(struct upkeep *upkeep);

/* Does what is due: expiry, collection, compression and a step of the slow scrub. One thread calls
 * it about every UPKEEP_TICK_SECONDS. It logs its own failures. */
void upkeep_tick(struct store *store);
/* For shutting down: a collection, compression or scrub in progress soon ends with
 * ERROR_UNAVAILABLE. */
void upkeep_stop(struct store *store);

/* The body of /v1/status. The caller ends *out with json_decref. */
int upkeep_status(struct store *store, json_t **out, struct error *err);
/* As blob_idle_bytes. */
size_t upkeep_idle_blob_bytes(struct store *store);

#endif
