/* The fields of a tar header block. For this folder only. */
#ifndef FORMATS_TAR_BLOCK_H
#define FORMATS_TAR_BLOCK_H

#include "formats/tar/tar.h"

struct tar_field {
    size_t offset, size;
};

#define TAR_NAME ((struct tar_field){0, 100})
#define TAR_MODE ((struct tar_field){100, 8})
#define TAR_UID ((struct tar_field){108, 8})
#define TAR_GID ((struct tar_field){116, 8})
#define TAR_SIZE ((struct tar_field){124, 12})
#define TAR_MTIME ((struct tar_field){136, 12})
#define TAR_CHECKSUM ((struct tar_field){148, 8})
#define TAR_LINK ((struct tar_field){157, 100})
#define TAR_MAGIC ((struct tar_field){257, 8})
#define TAR_PREFIX ((struct tar_field){345, 155})
enum { TAR_TYPE_OFFSET = 156 };

enum tar_type {
    TAR_TYPE_OLD_FILE = '\0',
    TAR_TYPE_FILE = '0',
    TAR_TYPE_HARD_LINK = '1',
    TAR_TYPE_SYMBOLIC_LINK = '2',
    TAR_TYPE_DIRECTORY = '5',
    TAR_TYPE_CONTIGUOUS_FILE = '7',
    TAR_TYPE_PAX = 'x',
    TAR_TYPE_PAX_GLOBAL = 'g',
    TAR_TYPE_GNU_LISTING = 'D',
    TAR_TYPE_GNU_LONG_LINK = 'K',
    TAR_TYPE_GNU_LONG_NAME = 'L',
    TAR_TYPE_GNU_SPARSE = 'S',
    TAR_TYPE_GNU_LABEL = 'V',
};

/* The field up to its first NUL. */
struct bytes tar_block_text(const uint8_t *block, struct tar_field field);
/* Reads octal digits or GNU's base 256; false for anything else, or past 63 bits. */
bool tar_block_number(const uint8_t *block, struct tar_field field, uint64_t *out);
/* Fills a block with a ustar header. The name is cut to fit, and the numbers must fit. */
void tar_block_make(uint8_t *block, enum tar_type type, const char *name, uint64_t size,
                    uint64_t mtime, unsigned mode);

#endif
