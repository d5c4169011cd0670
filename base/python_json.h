/* JSON as Python's json module reads and writes it, which is what a model's config.json is. It
 * may hold NaN, Infinity, numbers of any size and keys that repeat, of which the last counts. */
#ifndef BASE_PYTHON_JSON_H
#define BASE_PYTHON_JSON_H

#include "base/json.h"

/* As json_parse. A number that jansson cannot hold comes as a string of its text, and a NUL or
 * half a surrogate pair as U+FFFD, so write changes with python_json_set and not from *out. */
int python_json_parse(struct bytes text, json_t **out, struct error *err);

/* Appends the document with one key set to `value`, and every other byte as it was. `path` has
 * `depth` keys, from the outside in. The last is added if it is absent; the others must lead
 * through objects, or the result is ERROR_BAD_FORMAT. */
int python_json_set(struct bytes text, const char *const *path, size_t depth, const json_t *value,
                    struct buffer *out, struct error *err);

#endif
