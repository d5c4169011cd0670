/* Reading a file of secrets, such as tokens or a TLS key, whole. */
#ifndef API_ACCESS_SMALL_FILE_H
#define API_ACCESS_SMALL_FILE_H

#include "base/buffer.h"

/* Appends the content. A file past 16 MiB is ERROR_TOO_LARGE. */
int small_file_read(const char *path, struct buffer *out, struct error *err);
/* Wipes the content, then releases the buffer. */
void small_file_release(struct buffer *content);

#endif
