/* Selections: the one geometry for what a rank holds of a tensor.
 *
 * Each dimension has an ordered list of half-open intervals. The rank's elements are the product
 * of those lists, stored densely in row-major order. An index at or past the end of the whole
 * dimension stands for zero padding. An empty list is an empty shard. */
#ifndef RESHARD_SELECTION_H
#define RESHARD_SELECTION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/tensor.h"

struct interval {
    uint64_t start, end;
};

struct selection_axis {
    size_t count;
    const struct interval *intervals; /* Borrowed. */
};

struct selection {
    uint32_t ndim;
    const struct selection_axis *axes; /* Borrowed. */
};

#endif
