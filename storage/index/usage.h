/* Runs and versions with the space that they take. Each call is one transaction. */
#ifndef STORAGE_INDEX_USAGE_H
#define STORAGE_INDEX_USAGE_H

#include "storage/index/scores.h"

struct run_row {
    char name[NAME_SIZE];
    uint64_t bytes;
    uint64_t commit_count;
    int64_t committed_at; /* Of its last commit; 0 if it has none. */
    /* In its last commit with weights that has an inventory; -1 if that has no statistics. */
    int64_t nan_count;
};

struct version_usage {
    struct version_row row;
    uint64_t exclusive_bytes; /* What deleting it would free. */
    struct scores scores;
};

/* A place in a run's list: open attempts by falling `seq`, then commits by falling order. */
struct version_place {
    enum version_state state;
    int64_t order;
};

/* Up to `limit` runs whose names sort after `after`. */
int index_runs_list(struct index *index, const char *after, size_t limit, struct arena *arena,
                    struct run_row **rows, size_t *count, struct error *err);
/* What deleting the run would free. */
int index_run_exclusive_bytes(struct index *index, const char *run, uint64_t *out,
                              struct error *err);
/* Up to `limit` versions that come after the place. */
int index_versions_list(struct index *index, const char *run, struct version_place after,
                        size_t limit, struct arena *arena, struct version_usage **rows,
                        size_t *count, struct error *err);

#endif
