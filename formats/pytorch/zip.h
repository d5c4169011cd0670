/* The records of a zip file, as PKWARE's APPNOTE.TXT lays them out. */
#ifndef FORMATS_PYTORCH_ZIP_H
#define FORMATS_PYTORCH_ZIP_H

#include <stdbool.h>

#include "base/buffer.h"

/* A record's first four bytes. */
enum zip_signature {
    ZIP_LOCAL = 0x04034b50,
    ZIP_DESCRIPTOR = 0x08074b50,
    ZIP_CENTRAL = 0x02014b50,
    ZIP_END64 = 0x06064b50,
    ZIP_LOCATOR = 0x07064b50,
    ZIP_END = 0x06054b50,
};

enum { ZIP_SIGNATURE_SIZE = 4 };

/* What a local header or the directory says of an entry. */
struct zip_entry {
    struct bytes name;   /* Borrowed from the record. */
    bool is_plain;       /* Neither compressed nor encrypted. */
    bool has_descriptor; /* The size and the CRC follow its bytes, and are not known here. */
    bool is_zip64;       /* That descriptor has sizes of eight bytes. */
    uint32_t crc;
    uint64_t size;
    uint64_t offset; /* Of its local header. Only the directory gives it. */
};

/* The size of the record that begins with these bytes. While they are too few to tell, it is a
 * number of bytes that tells more. It is 0 for a descriptor, and for what is no record. */
size_t zip_record_size(struct bytes start);
/* Reads a whole local header or record of the directory. */
struct zip_entry zip_read_entry(struct bytes record);

size_t zip_descriptor_size(const struct zip_entry *entry);
/* Sets the entry's size and CRC from its whole descriptor. False if that is none. */
bool zip_read_descriptor(const uint8_t *descriptor, struct zip_entry *entry);

#endif
