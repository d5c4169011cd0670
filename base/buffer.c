#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"

int buffer_reserve(struct buffer *buf, size_t extra, struct error *err)
{
    if (extra >= SIZE_MAX - buf->size)
        return error_no_memory(err);
    if (mem_reserve(&buf->data, &buf->capacity, buf->size + extra + 1, 1, err) < 0)
        return -1;
    buf->data[buf->size] = 0;
    return 0;
}

static void advance(struct buffer *buf, size_t size)
{
    buf->size += size;
    buf->data[buf->size] = 0;
}

int buffer_append(struct buffer *buf, const void *data, size_t size, struct error *err)
{
    if (buffer_reserve(buf, size, err) < 0)
        return -1;
    if (size)
        memcpy(buf->data + buf->size, data, size);
    advance(buf, size);
    return 0;
}

int buffer_append_text(struct buffer *buf, const char *text, struct error *err)
{
    return buffer_append(buf, text, strlen(text), err);
}

int buffer_append_fill(struct buffer *buf, uint8_t byte, size_t count, struct error *err)
{
    if (buffer_reserve(buf, count, err) < 0)
        return -1;
    memset(buf->data + buf->size, byte, count);
    advance(buf, count);
    return 0;
}

int buffer_append_decimal(struct buffer *buf, uint64_t value, struct error *err)
{
    char digits[sizeof "18446744073709551615" - 1];
    size_t first = sizeof digits;

    do {
        digits[--first] = (char)('0' + value % 10);
        value /= 10;
    } while (value > 0);
    return buffer_append(buf, digits + first, sizeof digits - first, err);
}

int buffer_printf(struct buffer *buf, struct error *err, const char *format, ...)
{
    char short_text[256];
    va_list args;
    size_t size;

    va_start(args, format);
    size = (size_t)vsnprintf(short_text, sizeof short_text, format, args);
    va_end(args);
    if (size < sizeof short_text)
        return buffer_append(buf, short_text, size, err);
    if (buffer_reserve(buf, size, err) < 0)
        return -1;
    va_start(args, format);
    vsnprintf((char *)buf->data + buf->size, size + 1, format, args);
    va_end(args);
    advance(buf, size);
    return 0;
}

const char *buffer_text(const struct buffer *buf)
{
    return buf->data ? (const char *)buf->data : "";
}

void buffer_clear(struct buffer *buf)
{
    buf->size = 0;
    if (buf->data)
        buf->data[0] = 0;
}

void buffer_release(struct buffer *buf)
{
    mem_free(buf->data);
    *buf = (struct buffer){0};
}
