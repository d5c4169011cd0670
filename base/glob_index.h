/* Finds the first of many patterns that matches a text, as trying glob_match on each in turn
 * would. The patterns form a tree of their common beginnings, so a search costs in line with the
 * text, and not with their number. Threads may share an index. */
#ifndef BASE_GLOB_INDEX_H
#define BASE_GLOB_INDEX_H

#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"

#define GLOB_INDEX_NONE SIZE_MAX

/* A zeroed one has no patterns. */
struct glob_index {
    const struct glob_node *root;
};

/* The index lives in the arena, and borrows the text of the patterns, which must have passed
 * glob_check. */
int glob_index_build(const char *const *patterns, size_t count, struct arena *arena,
                     struct glob_index *out, struct error *err);
/* The place of the first pattern that matches, or GLOB_INDEX_NONE. */
size_t glob_index_find(struct glob_index index, const char *text);

typedef void glob_index_visit(void *context, size_t place);

/* Visits each pattern that matches at least once, in any order. Of equal patterns it visits only
 * the first. */
void glob_index_each(struct glob_index index, const char *text, glob_index_visit *visit,
                     void *context);

#endif
