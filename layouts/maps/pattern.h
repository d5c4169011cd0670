/* The names in a name map's rules, such as "layers.{layer}.*". An index in braces matches a whole
 * decimal number, and a star matches any text, of which it takes as little as it can. */
#ifndef LAYOUTS_MAPS_PATTERN_H
#define LAYOUTS_MAPS_PATTERN_H

#include "base/arena.h"
#include "base/glob.h"
#include "base/json.h"

enum { PATTERN_INDICES_MAX = 8 };

struct pattern {
    const char *text;
    const char *code; /* The text, with the byte i + 1 in the place of index i. */
    const char *tail; /* The plain text that it ends with. */
    size_t star_count;
    unsigned indices; /* A bit for each index that it has. */
};

struct pattern_match {
    const char *name; /* What the stars' spans lie in. */
    struct glob_captures stars;
    uint64_t indices[PATTERN_INDICES_MAX]; /* 0 for those that the pattern lacks. */
};

/* The keys of `counts`, which may be NULL, are the indices. *out borrows the text, and lives in the
 * arena. A malformed pattern is ERROR_BAD_FORMAT. */
int pattern_compile(const char *text, const json_t *counts, struct arena *arena,
                    struct pattern *out, struct error *err);
bool pattern_match(const struct pattern *pattern, const char *name, struct pattern_match *out);
/* Appends the name that has the match's stars and indices. */
int pattern_fill(const struct pattern *pattern, const struct pattern_match *match,
                 struct buffer *out, struct error *err);

#endif
