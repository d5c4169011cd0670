/* Giving up the rows of an upload when there is no caller left to report to. */
#ifndef CHECKPOINT_INGEST_CLAIM_H
#define CHECKPOINT_INGEST_CLAIM_H

#include "base/log.h"
#include "checkpoint/store.h"
#include "storage/index/uploads.h"

/* As index_upload_abandon. Rows that stay behind end with the next request for their path, at
 * expiry, or with this process. */
static inline void claim_abandon(struct store *store, const struct upload_claim *claim, bool keep)
{
    struct error err;

    if (claim->file && index_upload_abandon(store->index, claim, keep, &err) < 0)
        log_message(LOG_WARN, "an upload's rows stay behind: %s", err.message);
}

#endif
