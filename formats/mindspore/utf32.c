#include "formats/mindspore/utf32.h"

#include "base/endian.h"

enum { UNIT = 4, REPLACEMENT = 0xfffd };

static int append_utf8(struct buffer *out, uint32_t point, struct error *err)
{
    static const uint8_t LEADS[] = {0, 0x00, 0xc0, 0xe0, 0xf0};
    uint8_t bytes[4];
    size_t size;

    if (point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
        point = REPLACEMENT;
    size = 1U + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    for (size_t i = size - 1; i > 0; i--, point >>= 6)
        bytes[i] = (uint8_t)(0x80 | (point & 0x3f));
    bytes[0] = (uint8_t)(LEADS[size] | point);
    return buffer_append(out, bytes, size, err);
}

int utf32_to_utf8(struct buffer *out, struct bytes utf32, struct error *err)
{
    size_t count = utf32.size / UNIT;

    while (count > 0 && endian_load_u32le(utf32.data + (count - 1) * UNIT) == 0)
        count--;
    for (size_t i = 0; i < count; i++) {
        if (append_utf8(out, endian_load_u32le(utf32.data + i * UNIT), err) < 0)
            return -1;
    }
    return 0;
}
