/* The encoded object. Stored objects must open in every later release, so a change to anything
 * here takes a new FORMAT_VERSION. Integers are little-endian.
 *
 *     u8 version, u8 kind (enum codec_kind), u8 dtype (enum dtype), u8 zero
 *     u32 the size of the plain bytes
 *     u32 for each block: where it ends, counted from the start of the object
 *     the blocks
 *     the plain bytes after the last whole element, as they are
 *
 * An element is an unsigned integer of 1, 2, 4 or 8 bytes (format_element). A block holds 256 KiB
 * of elements, or what is left of them, and needs no other block. Its base is the same range of
 * the object's base. For CODEC_CAST that is the master rounded to the nearest even BF16, with each
 * NaN as 0x7fc0. A block is one byte of enum block_method and then:
 *
 *     BLOCK_RAW        the elements
 *     BLOCK_PLANES     see planes.h
 *     BLOCK_UNCHANGED  nothing: it equals its base
 *     BLOCK_GAPS       see gaps.h
 *     BLOCK_GROUPED    see grouped.h
 *
 * Those headers use three terms. Plane N of some elements is byte N of each. A stream is a run of
 * bytes, stored as stream.h says. The difference of an element is its value minus its base's,
 * wrapped to the same width, and then rewritten so that small ones of either sign have many zeros:
 * if it is negative, all its bits are inverted; then its top 16 bits are shifted left by one, and
 * the bit that this frees says whether it was negative. So in one or two bytes, 0, -1, 1, -2 and 2
 * become 0, 1, 2, 3 and 4. */
#ifndef CODECS_FORMAT_H
#define CODECS_FORMAT_H

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"
#include "base/dtype.h"

enum {
    FORMAT_VERSION = 1,
    FORMAT_HEADER_SIZE = 8,
    FORMAT_BLOCK_SIZE = 256 << 10,
    FORMAT_MAX_SIZE = 1 << 30,
    FORMAT_MAX_WIDTH = 8,
    FORMAT_GROUPS = 8,
    FORMAT_ESCAPE = 255,
};

enum block_method { BLOCK_RAW, BLOCK_PLANES, BLOCK_UNCHANGED, BLOCK_GAPS, BLOCK_GROUPED };

struct element {
    size_t width;
    bool rotates; /* See planes.h. */
    /* The exponent is the top 16 bits without the sign, shifted right this far. An element of one
     * byte counts as the upper half of those bits. */
    unsigned exponent_shift;
};

struct element format_element(enum dtype dtype);

/* The elements of one block. */
struct block {
    struct element element;
    size_t count;
    const uint8_t *base; /* NULL if there is none. */
};

int format_append_u32(struct buffer *out, size_t value, struct error *err);

/* These take from the front of `in`, and fail with ERROR_DAMAGED. */
int format_take(struct bytes *in, size_t size, const uint8_t **out, struct error *err);
int format_take_u32(struct bytes *in, size_t most, size_t *out, struct error *err);

#define format_damaged(err, cause) error_set(err, ERROR_DAMAGED, "a compressed blob " cause)

#endif
