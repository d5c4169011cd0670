/* Finds the elements in which two tensors differ, bit for bit. It does no I/O.
 *
 * Each such element gives a record: its distance from the one before (or its index, for the first),
 * little-endian in `gap_size` bytes, and then its new value. */
#ifndef RESHARD_SPARSE_H
#define RESHARD_SPARSE_H

#include <stddef.h>
#include <stdint.h>

/* A scan writes up to this many bytes past its last record. */
enum { SPARSE_SLACK = 16 };

/* The caller sets the two sizes, each 1, 2, 4 or 8, and zeroes the rest. */
struct sparse_scan {
    unsigned element_size, gap_size;
    uint64_t count;
    uint64_t last_index;
    uint64_t gap_bits; /* Every bit that some gap has. */
};

/* The fewest of 1, 2, 4 and 8 bytes that hold the number. */
unsigned sparse_width(uint64_t number);

/* Compares `size` bytes that lie at `offset` in both tensors, past all that were scanned before.
 * Both numbers are multiples of the element size. `records` has room for one record per element and
 * the slack. Returns the bytes of the records written. */
size_t sparse_scan(struct sparse_scan *scan, uint64_t offset, const uint8_t *before,
                   const uint8_t *now, size_t size, uint8_t *records);

/* Copies `width` bytes from each of `count` places that are `stride` bytes apart. `out` may be `in`
 * or lie before it. */
void sparse_pick(const uint8_t *in, size_t stride, unsigned width, size_t count, uint8_t *out);

#endif
