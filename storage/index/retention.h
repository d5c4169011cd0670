/* Rows of `retention`, and deleting the commits that a policy gives up.
 * Each call is one transaction. */
#ifndef STORAGE_INDEX_RETENTION_H
#define STORAGE_INDEX_RETENTION_H

#include "storage/index/versions.h"

/* A field of 0 is not set. With neither set, the run has no policy. */
struct retention_policy {
    uint64_t keep_last;
    uint64_t keep_every_minutes;
};

struct retention_candidate {
    struct version_row row;
    bool tagged;
    bool kept; /* The chooser's answer. */
};

/* Sets `kept` on a run's commits, which come the oldest first. */
typedef void retention_choose_fn(struct retention_policy policy,
                                 struct retention_candidate *commits, size_t count);

struct retention_outcome {
    struct retention_candidate *commits; /* In the caller's arena. */
    size_t count;
    uint64_t freed_bytes; /* Set by a preview only. */
};

int index_retention_get(struct index *index, const char *run, struct retention_policy *out,
                        struct error *err);
int index_retention_put(struct index *index, const char *run, struct retention_policy policy,
                        struct error *err);
int index_retention_delete(struct index *index, const char *run, bool *existed, struct error *err);

/* Deletes what the stored policy does not keep. Choosing and deleting share a transaction, so a
 * tag that was acknowledged always protects its version. */
int index_retention_apply(struct index *index, const char *run, retention_choose_fn *choose,
                          struct arena *arena, struct retention_outcome *out, struct error *err);
/* What that would do under `policy`. */
int index_retention_preview(struct index *index, const char *run, struct retention_policy policy,
                            retention_choose_fn *choose, struct arena *arena,
                            struct retention_outcome *out, struct error *err);

#endif
