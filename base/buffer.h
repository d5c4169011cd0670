/* A growing run of bytes, and a borrowed one. A zeroed buffer is ready.
 * Once anything was appended, a NUL follows the content, so text can be read as a C string. */
#ifndef BASE_BUFFER_H
#define BASE_BUFFER_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct bytes {
    const uint8_t *data; /* Borrowed. */
    size_t size;
};

struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
};

/* Makes room for `extra` more bytes and the NUL. */
int buffer_reserve(struct buffer *buf, size_t extra, struct error *err);
int buffer_append(struct buffer *buf, const void *data, size_t size, struct error *err);
int buffer_append_text(struct buffer *buf, const char *text, struct error *err);
int buffer_append_decimal(struct buffer *buf, uint64_t value, struct error *err);
int buffer_append_fill(struct buffer *buf, uint8_t byte, size_t count, struct error *err);
int buffer_printf(struct buffer *buf, struct error *err, const char *format, ...) PRINTF_LIKE(3, 4);
/* The content as a C string; "" if nothing was appended. */
const char *buffer_text(const struct buffer *buf);
/* Empties the buffer and keeps its room. */
void buffer_clear(struct buffer *buf);
void buffer_release(struct buffer *buf);

#endif
