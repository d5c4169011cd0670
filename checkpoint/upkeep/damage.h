/* Checking blobs, and naming the versions, files and tensors that the bad ones belong to. */
#ifndef CHECKPOINT_UPKEEP_DAMAGE_H
#define CHECKPOINT_UPKEEP_DAMAGE_H

#include <jansson.h>

#include "checkpoint/store.h"
#include "storage/index/audit.h"

struct bad_blob {
    struct audit_blob blob;
    const char *reason;
};

/* The findings so far. Zeroed, it is ready. */
struct damage {
    uint64_t checked_blobs, checked_bytes;
    struct bad_blob *bad;
    size_t bad_count, bad_capacity;
    struct arena arena;
    /* The scope of the description: a run, or NULL for all, and a version, or 0 for all. */
    const char *run;
    int64_t version;
};

void damage_release(struct damage *damage);

/* Hashes the blob. One that cannot be read counts as bad, and one that was collected as nothing. */
int damage_check(struct store *store, struct damage *damage, const struct audit_blob *blob,
                 struct error *err);
/* Checks every blob of the store. `progress`, which may be NULL, is raised by each blob's size. */
int damage_check_all(struct store *store, struct damage *damage, _Atomic uint64_t *progress,
                     struct error *err);
int damage_add(struct damage *damage, const struct audit_blob *blob, const char *reason,
               struct error *err);

/* [{"run", "version", "id", "files", "tensors"}]: the live versions in scope that have a bad blob.
 * The caller ends *out with json_decref. */
int damage_describe(struct store *store, const struct damage *damage, json_t **out,
                    struct error *err);

#endif
