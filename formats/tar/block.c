#include "formats/tar/block.h"

#include <string.h>

struct bytes tar_block_text(const uint8_t *block, struct tar_field field)
{
    const uint8_t *text = block + field.offset;

    return (struct bytes){text, strnlen((const char *)text, field.size)};
}

static bool read_base256(const uint8_t *digits, size_t size, uint64_t *out)
{
    uint64_t value = 0;

    for (size_t i = 1; i < size; i++) {
        if (value >> 55)
            return false;
        value = value << 8 | digits[i];
    }
    *out = value;
    return true;
}

bool tar_block_number(const uint8_t *block, struct tar_field field, uint64_t *out)
{
    const uint8_t *digits = block + field.offset;
    uint64_t value = 0;
    size_t i = 0;

    if (digits[0] == 0x80)
        return read_base256(digits, field.size, out);
    while (i < field.size && digits[i] == ' ')
        i++;
    for (; i < field.size && digits[i] >= '0' && digits[i] <= '7'; i++)
        value = value << 3 | (digits[i] & 7U);
    *out = value;
    return i == field.size || digits[i] == ' ' || digits[i] == '\0';
}

/* The checksum field itself counts as spaces. Some old writers summed signed bytes. */
static int64_t checksum(const uint8_t *block, bool as_signed)
{
    int64_t sum = 0;

    for (size_t i = 0; i < TAR_BLOCK_SIZE; i++) {
        int byte = i - TAR_CHECKSUM.offset < TAR_CHECKSUM.size ? ' ' : block[i];

        sum += as_signed && byte >= 128 ? byte - 256 : byte;
    }
    return sum;
}

bool tar_is_header(const uint8_t block[TAR_BLOCK_SIZE])
{
    uint64_t stated;

    return tar_block_number(block, TAR_CHECKSUM, &stated) && stated > 0 &&
           ((int64_t)stated == checksum(block, false) || (int64_t)stated == checksum(block, true));
}

static void write_octal(uint8_t *block, struct tar_field field, uint64_t value)
{
    for (size_t i = field.size - 1; i-- > 0; value >>= 3)
        block[field.offset + i] = (uint8_t)('0' + (value & 7));
}

void tar_block_make(uint8_t *block, enum tar_type type, const char *name, uint64_t size,
                    uint64_t mtime, unsigned mode)
{
    static const uint8_t MAGIC[] = {'u', 's', 't', 'a', 'r', 0, '0', '0'};

    memset(block, 0, TAR_BLOCK_SIZE);
    memcpy(block + TAR_NAME.offset, name, strnlen(name, TAR_NAME.size));
    write_octal(block, TAR_MODE, mode);
    write_octal(block, TAR_UID, 0);
    write_octal(block, TAR_GID, 0);
    write_octal(block, TAR_SIZE, size);
    write_octal(block, TAR_MTIME, mtime);
    block[TAR_TYPE_OFFSET] = (uint8_t)type;
    memcpy(block + TAR_MAGIC.offset, MAGIC, sizeof MAGIC);
    write_octal(block, TAR_CHECKSUM, (uint64_t)checksum(block, false));
}
