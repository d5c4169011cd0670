/* Rows of `scores`: the named numbers that users attach to a commit.
 * Each index_ call is one transaction. */
#ifndef STORAGE_INDEX_SCORES_H
#define STORAGE_INDEX_SCORES_H

#include "storage/index/versions.h"

struct db;

struct score {
    const char *name;
    double value;
};

struct scores {
    struct score *items; /* By name, when they come from the index. */
    size_t count;
};

/* Adds or replaces `given` on the commit that `reference` means, all or none. *all, in the arena,
 * gets what that commit then has. Past LIMIT_SCORES it is ERROR_TOO_LARGE. */
int index_scores_put(struct index *index, const char *run, const char *reference,
                     struct scores given, struct arena *arena, struct version_row *version,
                     struct scores *all, struct error *err);
int index_scores_get(struct index *index, int64_t version, struct arena *arena, struct scores *out,
                     struct error *err);
/* The same inside a transaction. */
int scores_query(struct db *db, int64_t version, struct arena *arena, struct scores *out,
                 struct error *err);

#endif
