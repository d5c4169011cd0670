/* Escaped text and times, as S3's requests and replies have them. */
#ifndef STORAGE_S3_TEXT_H
#define STORAGE_S3_TEXT_H

#include <stdbool.h>
#include <time.h>

#include "base/buffer.h"

/* Appends the text escaped as signatures need it. A path keeps its slashes. */
int s3_escape(struct buffer *out, const char *text, bool is_path, struct error *err);
/* Decodes a key as a listing escapes it, in place. */
void s3_unescape(char *text);
/* Appends name=value to a query or a form, unless the value is empty. */
int s3_add_parameter(struct buffer *out, const char *name, const char *value, struct error *err);
/* Reads an RFC 3339 time, to the second. One without an offset is in UTC. */
bool s3_parse_time(const char *text, time_t *out);

#endif
