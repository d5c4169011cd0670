/* Patterns in which `*` matches any run of bytes, dots and slashes included, and every other byte
 * matches itself. Matching never backtracks past a star, so its cost is bounded. */
#ifndef BASE_GLOB_H
#define BASE_GLOB_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "base/limits.h"

/* What each star matched; an earlier star takes as little as it can. */
struct glob_captures {
    size_t count;
    struct {
        size_t start, size;
    } spans[LIMIT_GLOB_STARS];
};

/* Refuses a pattern past LIMIT_GLOB or LIMIT_GLOB_STARS. */
int glob_check(const char *pattern, struct error *err);
size_t glob_star_count(const char *pattern);
bool glob_match(const char *pattern, const char *text);
bool glob_match_any(const char *const *patterns, size_t count, const char *text);
/* The pattern must have passed glob_check. */
bool glob_capture(const char *pattern, const char *text, struct glob_captures *out);
/* Whether `outer` matches every text that `inner` does, and whether any text matches both. */
bool glob_covers(const char *outer, const char *inner);
bool glob_overlaps(const char *a, const char *b);

#endif
