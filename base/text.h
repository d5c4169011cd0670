/* Small jobs on text that users wrote. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* The same in any ASCII letter case: for file extensions. */
bool text_ends_with_nocase(const char *text, const char *suffix);
/* What follows the last slash. */
const char *text_base_name(const char *path);
/* Exactly `size` decimal digits, at least one, with no sign or space. */
bool text_parse_u64(const char *text, size_t size, uint64_t *out);

/* The length of the well-formed UTF-8 sequence at the start, or 0 if there is none. */
size_t text_utf8_length(const void *data, size_t size);
bool text_is_utf8(const void *data, size_t size);
/* The bytes without a leading UTF-8 byte order mark. */
struct bytes text_skip_bom(struct bytes text);
/* Appends a quoted JSON string. Bytes that are not UTF-8 become U+FFFD. */
int text_append_json(struct buffer *out, const void *text, size_t size, struct error *err);

#endif
