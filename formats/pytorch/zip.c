#include "formats/pytorch/zip.h"

#include "base/endian.h"
#include "formats/input.h"

/* The sizes of the records' fixed parts. */
enum { LOCAL_SIZE = 30, CENTRAL_SIZE = 46, END64_START = 12, LOCATOR_SIZE = 20, END_SIZE = 22 };
enum { FLAG_ENCRYPTED = 1, FLAG_DESCRIPTOR = 8, EXTRA_ZIP64 = 1 };

static size_t load_u16(const uint8_t *bytes)
{
    return bytes[0] | (size_t)bytes[1] << 8;
}

size_t zip_record_size(struct bytes start)
{
    const uint8_t *at = start.data;

    if (start.size < ZIP_SIGNATURE_SIZE)
        return ZIP_SIGNATURE_SIZE;
    switch (endian_load_u32le(at)) {
    case ZIP_LOCAL:
        return LOCAL_SIZE + (start.size < LOCAL_SIZE ? 0 : load_u16(at + 26) + load_u16(at + 28));
    case ZIP_CENTRAL:
        if (start.size < CENTRAL_SIZE)
            return CENTRAL_SIZE;
        return CENTRAL_SIZE + load_u16(at + 28) + load_u16(at + 30) + load_u16(at + 32);
    case ZIP_END64:
        if (start.size < END64_START)
            return END64_START;
        return endian_load_u64le(at + 4) > UINT16_MAX ? 0 : END64_START + load_u16(at + 4);
    case ZIP_LOCATOR:
        return LOCATOR_SIZE;
    case ZIP_END:
        return END_SIZE + (start.size < END_SIZE ? 0 : load_u16(at + 20));
    default:
        return 0;
    }
}

static bool find_zip64(struct bytes extra, struct bytes *out)
{
    while (extra.size >= 4) {
        const uint8_t *header = input_take(&extra, 4).data;
        struct bytes field = input_take(&extra, load_u16(header + 2));

        if (load_u16(header) == EXTRA_ZIP64) {
            *out = field;
            return true;
        }
    }
    return false;
}

/* A number of all ones stands for the next one in the zip64 field. */
static uint64_t load_wide(const uint8_t *narrow, struct bytes *zip64)
{
    uint32_t value = endian_load_u32le(narrow);

    if (value != UINT32_MAX || zip64->size < 8)
        return value;
    return endian_load_u64le(input_take(zip64, 8).data);
}

struct zip_entry zip_read_entry(struct bytes record)
{
    bool is_central = endian_load_u32le(record.data) == ZIP_CENTRAL;
    /* From the flags on, both records have the same fields. */
    const uint8_t *flags = record.data + (is_central ? 8 : 6);
    struct bytes zip64 = {0};
    struct zip_entry entry = {
        .is_plain = !(load_u16(flags) & FLAG_ENCRYPTED) && load_u16(flags + 2) == 0,
        .has_descriptor = !is_central && (load_u16(flags) & FLAG_DESCRIPTOR),
        .crc = endian_load_u32le(flags + 8),
    };
    const uint8_t *offset = is_central ? record.data + 42 : NULL;

    input_take(&record, is_central ? CENTRAL_SIZE : LOCAL_SIZE);
    entry.name = input_take(&record, load_u16(flags + 20));
    entry.is_zip64 = find_zip64(input_take(&record, load_u16(flags + 22)), &zip64);
    entry.size = load_wide(flags + 16, &zip64);
    if (load_wide(flags + 12, &zip64) != entry.size && !entry.has_descriptor)
        entry.is_plain = false;
    entry.offset = offset ? load_wide(offset, &zip64) : 0;
    return entry;
}

size_t zip_descriptor_size(const struct zip_entry *entry)
{
    return entry->is_zip64 ? 24 : 16;
}

bool zip_read_descriptor(const uint8_t *descriptor, struct zip_entry *entry)
{
    entry->crc = endian_load_u32le(descriptor + 4);
    entry->size =
        entry->is_zip64 ? endian_load_u64le(descriptor + 16) : endian_load_u32le(descriptor + 12);
    return endian_load_u32le(descriptor) == ZIP_DESCRIPTOR;
}
