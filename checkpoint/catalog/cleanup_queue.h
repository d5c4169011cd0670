/* Giving up the rows of an upload when there is no caller left to report to.
 *
 * A row that stayed "arriving" would block its attempt's commit and keep its blobs. What made the
 * upload fail often makes this fail too, so such rows are kept and tried again. */
#ifndef CHECKPOINT_CATALOG_CLEANUP_QUEUE_H
#define CHECKPOINT_CATALOG_CLEANUP_QUEUE_H

#include "checkpoint/store.h"
#include "storage/index/uploads.h"

struct cleanup_queue;

/* Threads may share it. cleanup_queue_free accepts NULL; the next start cleans up what is left. */
int cleanup_queue_new(struct cleanup_queue **out, struct error *err);
void cleanup_queue_free(struct cleanup_queue *queue);

/* As index_upload_abandon; rows that cannot be given up now join the store's queue. */
void cleanup_queue_abandon(struct store *store, const struct upload_rows *rows, bool keep);
/* Works through the queue, and stops at the first failure. It costs nothing if there is none. */
int cleanup_queue_retry(struct store *store, struct error *err);

#endif
