#include "base/text.h"

#include <string.h>
#include <strings.h>

#include "base/checked.h"

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The text's last bytes, as many as the suffix has, or all of it. */
static const char *tail(const char *text, const char *suffix)
{
    size_t size = strlen(text);

    return text + size - min_u64(size, strlen(suffix));
}

bool text_ends_with(const char *text, const char *suffix)
{
    return strcmp(tail(text, suffix), suffix) == 0;
}

bool text_ends_with_nocase(const char *text, const char *suffix)
{
    return strcasecmp(tail(text, suffix), suffix) == 0;
}

const char *text_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

bool text_parse_u64(const char *text, size_t size, uint64_t *out)
{
    uint64_t value = 0;

    if (size == 0)
        return false;
    for (size_t i = 0; i < size; i++) {
        if (text[i] < '0' || text[i] > '9' || !checked_mul(value, 10, &value) ||
            !checked_add(value, (uint64_t)(text[i] - '0'), &value))
            return false;
    }
    *out = value;
    return true;
}

size_t text_utf8_length(const void *data, size_t size)
{
    static const uint32_t SMALLEST[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const uint8_t *bytes = data;

    if (size == 0)
        return 0;
    if (bytes[0] < 0x80)
        return 1;

    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    uint32_t point = bytes[0] & (0x7fU >> length);

    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > size)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3fU);
    }
    if (point < SMALLEST[length] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
        return 0;
    return length;
}

bool text_is_utf8(const void *data, size_t size)
{
    for (size_t pos = 0; pos < size;) {
        size_t length = text_utf8_length((const uint8_t *)data + pos, size - pos);

        if (length == 0)
            return false;
        pos += length;
    }
    return true;
}

struct bytes text_skip_bom(struct bytes text)
{
    if (text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0)
        return (struct bytes){text.data + 3, text.size - 3};
    return text;
}

static int append_escape(struct buffer *out, uint8_t byte, struct error *err)
{
    if (byte == '"' || byte == '\\')
        return buffer_printf(out, err, "\\%c", byte);
    return buffer_printf(out, err, "\\u%04x", byte < ' ' ? byte : 0xfffdU);
}

int text_append_json(struct buffer *out, const void *text, size_t size, struct error *err)
{
    const uint8_t *bytes = size ? text : "";
    size_t plain = 0; /* Where the bytes that need no escape began. */

    if (buffer_append(out, "\"", 1, err) < 0)
        return -1;
    for (size_t pos = 0; pos < size;) {
        size_t length = text_utf8_length(bytes + pos, size - pos);

        if (length > 0 && bytes[pos] >= ' ' && bytes[pos] != '"' && bytes[pos] != '\\') {
            pos += length;
            continue;
        }
        if (buffer_append(out, bytes + plain, pos - plain, err) < 0 ||
            append_escape(out, bytes[pos], err) < 0)
            return -1;
        plain = ++pos;
    }
    if (buffer_append(out, bytes + plain, size - plain, err) < 0)
        return -1;
    return buffer_append(out, "\"", 1, err);
}
