/* Statistics of a tensor's elements, and of the difference between two tensors. No I/O.
 *
 * Squares are summed in a type with so wide a range that no element overflows or vanishes, and a
 * norm is right to about seven digits however many elements there are. */
#ifndef RESHARD_STATS_H
#define RESHARD_STATS_H

#include "base/tensor.h"

/* A run of bytes that is a multiple of this holds whole elements of every type. */
enum { STATS_UNIT = 48 };

/* Start it zeroed. */
struct stats {
    uint64_t nan, inf;
    long double max_abs, squares; /* Of the finite elements. */
};

/* Whether the tensor's bytes are floating-point or complex elements. */
bool stats_apply_to(const struct tensor *tensor);

/* Adds `size` bytes of whole elements of such a type. A complex element counts by its modulus. */
void stats_add(struct stats *stats, enum dtype dtype, const uint8_t *data, size_t size);
/* The same without vector instructions. */
void stats_add_portable(struct stats *stats, enum dtype dtype, const uint8_t *data, size_t size);

/* Adds a - b for the elements whose bits differ, and returns how many those are. The tensors may
 * also hold integers, but no strings or opaque records. */
uint64_t stats_add_difference(struct stats *stats, const struct tensor *type, const uint8_t *a,
                              const uint8_t *b, size_t size);

/* A result past the range of a double is given as the largest one. */
double stats_max_abs(const struct stats *stats);
double stats_norm(const struct stats *stats);

#endif
