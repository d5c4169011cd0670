/* Rows of `retention`, and deleting the commits that a policy gives up.
 * Each index_ call is one transaction. */
#ifndef STORAGE_INDEX_RETENTION_H
#define STORAGE_INDEX_RETENTION_H

#include "storage/index/versions.h"

struct db;

struct retention_best {
    uint64_t count;
    char score[NAME_SIZE];
    bool highest; /* The mode is max. */
};

/* A number of 0 is not set. With none set, the run has no policy. */
struct retention_policy {
    uint64_t keep_last;
    uint64_t keep_every_minutes;
    struct retention_best keep_best;
};

enum { RETENTION_ETAG_SIZE = 96 };

bool retention_policy_is_set(const struct retention_policy *policy);
/* Writes the ETag of a policy and returns it, or NULL if the policy is not set. */
const char *retention_policy_etag(const struct retention_policy *policy,
                                  char etag[RETENTION_ETAG_SIZE]);
/* Judges a precondition by that ETag. */
int retention_policy_check(const struct retention_policy *policy, const char *run,
                           struct precondition precondition, struct error *err);

/* Commits with equal inventories share one of these. */
struct retention_inventory {
    struct bytes body;
    /* The chooser's own, zeroed for it. */
    bool covered;
    struct retention_inventory *next_kept;
};

struct retention_candidate {
    struct version_row row;
    bool tagged, weightless;
    double score;                          /* The one that keep_best names, or NaN. */
    bool spared;                           /* By retention_spare. */
    struct retention_inventory *inventory; /* NULL until it is taken. */
    unsigned kept;                         /* The chooser's reasons; 0 deletes the commit. */
};

/* Sets `kept` on a run's commits, which come the oldest first. Returns whether that is final, or
 * might change once every commit has an inventory. */
typedef bool retention_choose_fn(const struct retention_policy *policy,
                                 struct retention_candidate *commits, size_t count);

struct retention_outcome {
    struct retention_candidate *commits; /* In the caller's arena. */
    size_t count;
    uint64_t freed_bytes; /* Set by a preview only. */
};

int index_retention_get(struct index *index, const char *run, struct retention_policy *out,
                        struct error *err);
int index_retention_put(struct index *index, const char *run, const struct retention_policy *policy,
                        struct precondition precondition, struct error *err);
int index_retention_delete(struct index *index, const char *run, struct precondition precondition,
                           bool *existed, struct error *err);

/* One statement, inside a transaction or not: spares the version for at least `span_ms`. */
int retention_spare(struct db *db, int64_t version, int64_t span_ms, struct error *err);

/* Appends the name of each run whose policy is due, with a NUL after it. A policy is due from a
 * commit until a final choice, or until it is changed. */
int index_retention_due(struct index *index, struct buffer *runs, struct error *err);
/* Deletes what the stored policy, if it is due, does not keep. Choosing and deleting share a
 * transaction, so a tag that was acknowledged always protects its version. */
int index_retention_apply(struct index *index, const char *run, retention_choose_fn *choose,
                          struct arena *arena, struct retention_outcome *out, struct error *err);
/* What that would do under `policy`. Without `weigh`, freed_bytes is left 0. */
int index_retention_preview(struct index *index, const char *run,
                            const struct retention_policy *policy, retention_choose_fn *choose,
                            bool weigh, struct arena *arena, struct retention_outcome *out,
                            struct error *err);

#endif
