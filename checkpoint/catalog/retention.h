/* A run's policy for deleting old commits. The caller ends each *out with json_decref. */
#ifndef CHECKPOINT_CATALOG_RETENTION_H
#define CHECKPOINT_CATALOG_RETENTION_H

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "checkpoint/store.h"
#include "storage/index/retention.h"

/* Stores the policy in the body, unless `dry_run`; it first acts at the next commit.
 * *out is the policy with "would_delete" and "freed_bytes": what it would take of today's run. */
int retention_put(struct store *store, const char *run, struct bytes body, bool dry_run,
                  struct precondition precondition, json_t **out, char etag[RETENTION_ETAG_SIZE],
                  struct error *err);
int retention_get(struct store *store, const char *run, json_t **out,
                  char etag[RETENTION_ETAG_SIZE], struct error *err);
int retention_delete(struct store *store, const char *run, struct precondition precondition,
                     struct error *err);

/* {ID: [code]}: why each commit stays. *out is left alone if the run has no policy. */
int retention_reasons(struct store *store, const char *run, json_t **out, struct error *err);

/* Deletes what the run's policy, if it has one, does not keep, and for which a later version that
 * stays can stand in. Called after each commit, which a failure here does not undo. */
int retention_apply(struct store *store, const char *run, struct error *err);
/* These finish what that left undone, once the inventories that it waited for are taken. */
int retention_resume(struct store *store, const char *run, struct error *err);
int retention_resume_all(struct store *store, struct error *err);

#endif
