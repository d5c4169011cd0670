/* Copying a stopped single-machine store to S3 and PostgreSQL, keeping every id, tag and key.
 *
 * Objects go first and the index last, in one transaction, so the target is either empty or whole.
 * After a crash the same call passes over the objects that are there. The source never changes. */
#ifndef STORAGE_COPY_H
#define STORAGE_COPY_H

#include "storage/storage.h"

struct copy_totals {
    uint64_t copied_objects, copied_bytes;
    uint64_t present_objects; /* Those that the target already had. */
};

/* `source` was opened read-only. A damaged blob in it ends the copy. */
int storage_copy(struct storage *source, const char *blobs_url, const char *index_url,
                 struct copy_totals *out, struct error *err);

#endif
