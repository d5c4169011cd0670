/* Deleting versions and runs. Space returns at the next collection. */
#ifndef CHECKPOINT_CATALOG_DELETION_H
#define CHECKPOINT_CATALOG_DELETION_H

#include <stdbool.h>
#include <stdint.h>

#include "base/precondition.h"
#include "checkpoint/store.h"

struct deletion {
    const char *run;
    const char *version; /* A name or an id; NULL for the whole run. */
    const char *attempt; /* NULL for every attempt of that name. */
    bool open_only;      /* The caller may not delete a commit: ERROR_FORBIDDEN if it names one. */
    bool dry_run;
    struct precondition precondition; /* For a version: judged by its id. */
};

/* A tag or "latest" is ERROR_BAD_REQUEST and a tagged version ERROR_CONFLICT.
 * *freed_bytes is set by a dry run only. */
int deletion_run(struct store *store, const struct deletion *deletion, uint64_t *freed_bytes,
                 struct error *err);

#endif
