/* A run's commits in order, with what was measured of each. Each call is one transaction. */
#ifndef STORAGE_INDEX_HISTORY_H
#define STORAGE_INDEX_HISTORY_H

#include "storage/index/scores.h"

struct history_row {
    struct version_row row;
    bool pending;       /* Its inventory is not yet taken. */
    int64_t nan_count;  /* -1 if it has no statistics. */
    struct bytes norms; /* As in struct inventory_row; empty if it has none. */
    struct scores scores;
};

/* Up to `limit` commits whose order is above `after`, the oldest first. */
int index_history_list(struct index *index, const char *run, int64_t after, size_t limit,
                       struct arena *arena, struct history_row **rows, size_t *count,
                       struct error *err);
/* The order of the last commit up to `order` that has norms, or 0. */
int index_history_last_with_norms(struct index *index, const char *run, int64_t order, int64_t *out,
                                  struct error *err);

#endif
