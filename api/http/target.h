/* A request's target, split before it is decoded, so that %2F never separates segments. */
#ifndef API_HTTP_TARGET_H
#define API_HTTP_TARGET_H

#include <stddef.h>

#include "base/arena.h"

struct http_pair {
    const char *name;
    const char *value;
};

struct http_pairs {
    struct http_pair *items;
    size_t count;
};

/* Everything lives in the arena. */
struct http_target {
    const char **segments; /* Decoded. "/" has one, which is empty. */
    size_t segment_count;
    struct http_pairs query; /* Decoded, in order. A name with no "=" has the value "". */
};

/* A broken escape, or one for NUL, is ERROR_BAD_REQUEST. "+" is a space in the query only. */
int target_parse(const char *text, struct arena *arena, struct http_target *out, struct error *err);
/* The same rules for a query on its own, or a form's body. */
int target_parse_pairs(const char *text, struct arena *arena, struct http_pairs *out,
                       struct error *err);
/* A copy with its escapes decoded; "+" stays. NULL on failure. */
char *target_unescape(const char *text, struct arena *arena, struct error *err);
/* Escapes every byte but letters, digits, "-._~" and those of `kept`. NULL on failure. */
char *target_escape(const char *text, const char *kept, struct arena *arena, struct error *err);

/* The first value of that name, or NULL. */
const char *pairs_find(struct http_pairs pairs, const char *name);

#endif
