/* Steps through the members of a JSON object or array, handing each to jansson on its own.
 * A tree of a whole safetensors header, or of a list of slices, would take ten times its size. */
#ifndef BASE_JSON_WALK_H
#define BASE_JSON_WALK_H

#include <jansson.h>

#include "base/buffer.h"

struct json_walk {
    struct bytes text;
    size_t position;
    const char *name, *way_out; /* For errors: "the header", and "save the file again". */
};

/* Called at a member's value, which it must take. `key` lasts for the call, and a NUL follows it.
 */
typedef int json_walk_visit(void *context, struct bytes key, struct error *err);

/* The next byte that is not white space, or -1 at the end. */
int json_walk_peek(struct json_walk *walk);
/* Takes an object. Repeated keys are for the visitor to find. */
int json_walk_object(struct json_walk *walk, json_walk_visit *visit, void *context,
                     struct error *err);
/* Takes an array. The visitor is called at each item, with an empty key. */
int json_walk_array(struct json_walk *walk, json_walk_visit *visit, void *context,
                    struct error *err);
/* Takes one value; past `limit` bytes it is ERROR_TOO_LARGE. The caller ends it with json_decref.
 * Returns NULL on failure. */
json_t *json_walk_value(struct json_walk *walk, size_t limit, struct error *err);
/* Fails unless only white space is left. */
int json_walk_end(struct json_walk *walk, struct error *err);

/* The bytes of a JSON string, borrowed. */
struct bytes json_walk_bytes(const json_t *string);

#endif
