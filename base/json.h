/* JSON documents as people save them, read with jansson inside the stated limits. */
#ifndef BASE_JSON_H
#define BASE_JSON_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* Skips a byte order mark. A repeated key or bad syntax is ERROR_BAD_FORMAT with the line; size
 * and depth past the limits are ERROR_TOO_LARGE. The caller ends *out with json_decref. */
int json_parse(struct bytes text, json_t **out, struct error *err);
/* The same with jansson's flags: without JSON_REJECT_DUPLICATES, the last of a repeated key counts.
 */
int json_parse_with(struct bytes text, size_t flags, json_t **out, struct error *err);
/* Parses with jansson's flags and no limits. It fails only for lack of memory; on bad syntax *out
 * is NULL and *problem says why. */
int json_load(struct bytes text, size_t flags, json_t **out, json_error_t *problem,
              struct error *err);
/* Appends the compact form. A NULL value, as a failed json_pack gives, is ERROR_NO_MEMORY. */
int json_append(struct buffer *out, const json_t *value, struct error *err);
/* False unless the value is an integer of 0 or more. Accepts NULL. */
bool json_get_u64(const json_t *value, uint64_t *out);
/* A JSON string from any bytes: what is not UTF-8 becomes U+FFFD. NULL if memory runs out. */
json_t *json_lossy_string(const char *text);

/* As json_parse for the object in a request's body, where bad syntax is ERROR_BAD_REQUEST. */
int json_parse_request(struct bytes body, json_t **out, struct error *err);

/* For building a reply with one check at the end. Each takes over `value`. If that or the
 * container is NULL, or memory runs out, the container is ended and set to NULL. */
void json_put(json_t **object, const char *key, json_t *value);
void json_push(json_t **array, json_t *value);
/* Hands `value` to *out; NULL is ERROR_NO_MEMORY. */
int json_take(json_t *value, json_t **out, struct error *err);
/* A stored time as RFC 3339, or null for 0. */
json_t *json_time(int64_t ms);

#endif
