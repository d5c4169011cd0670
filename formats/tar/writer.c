#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "formats/tar/block.h"
#include "formats/tar/tar.h"

/* What eleven octal digits hold. */
#define OCTAL_MAX UINT64_C(077777777777)

size_t tar_padding(uint64_t size)
{
    return (TAR_BLOCK_SIZE - size % TAR_BLOCK_SIZE) % TAR_BLOCK_SIZE;
}

static bool fits_block(const char *path)
{
    for (size_t i = 0; path[i]; i++) {
        /* Only PAX says that a name is UTF-8. */
        if (i == TAR_NAME.size || (uint8_t)path[i] >= 0x80)
            return false;
    }
    return true;
}

/* A record is "LENGTH key=value\n", where the length counts its own digits. */
static int append_record(struct buffer *out, const char *key, const char *value, struct error *err)
{
    size_t length = strlen(key) + strlen(value) + strlen("0 =\n");

    for (size_t bound = 10; length >= bound; bound *= 10)
        length++;
    return buffer_printf(out, err, "%zu %s=%s\n", length, key, value);
}

static int append_block(struct buffer *out, enum tar_type type, const char *name, uint64_t size,
                        uint64_t mtime, unsigned mode, struct error *err)
{
    uint8_t block[TAR_BLOCK_SIZE];

    tar_block_make(block, type, name, size > OCTAL_MAX ? 0 : size, min_u64(mtime, OCTAL_MAX), mode);
    return buffer_append(out, block, sizeof block, err);
}

int tar_header(struct buffer *out, const char *path, uint64_t size, uint64_t mtime, unsigned mode,
               struct error *err)
{
    struct buffer records = {0};
    char digits[24];
    int rc = -1;

    snprintf(digits, sizeof digits, "%" PRIu64, size);
    if ((!fits_block(path) && append_record(&records, "path", path, err) < 0) ||
        (size > OCTAL_MAX && append_record(&records, "size", digits, err) < 0))
        goto out;
    if (records.size > 0 &&
        (append_block(out, TAR_TYPE_PAX, "PaxHeader", records.size, mtime, mode, err) < 0 ||
         buffer_append(out, records.data, records.size, err) < 0 ||
         buffer_append_fill(out, 0, tar_padding(records.size), err) < 0))
        goto out;
    rc = append_block(out, TAR_TYPE_FILE, path, size, mtime, mode, err);
out:
    buffer_release(&records);
    return rc;
}
