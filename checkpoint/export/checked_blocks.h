/* The form in which checksums=crc32 sends bytes: in blocks of 1 MiB, each followed by four bytes.
 *
 * They are the block's CRC-32, little-endian, begun from the seed plus the block's number. The last
 * block is always shorter than the others, and may be empty. The sums are made while the bytes
 * stream, so nothing is read twice. */
#ifndef CHECKPOINT_EXPORT_CHECKED_BLOCKS_H
#define CHECKPOINT_EXPORT_CHECKED_BLOCKS_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* The caller sets the first four fields and zeroes the rest. It owns no memory. */
struct checked_blocks {
    /* Gives the plain bytes. Each call starts where the last ended, unless the caller has jumped.
     */
    int (*read)(void *source, uint64_t offset, void *out, size_t size, struct error *err);
    void *source;
    uint64_t plain_size;
    uint32_t seed;
    uint64_t block, summed; /* `crc` covers the first `summed` bytes of this block. */
    uint32_t crc;
};

uint64_t checked_blocks_size(uint64_t plain_size);
/* Fills `out` with bytes [offset, offset + size) of the form with sums. A read that begins inside a
 * block first reads that block's start. */
int checked_blocks_read(struct checked_blocks *blocks, uint64_t offset, void *out, size_t size,
                        struct error *err);

#endif
