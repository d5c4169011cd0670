/* The compiled form of a gather, shared by its compiler and its reader.
 *
 * A dimension that the result and every source cut alike is folded into the one before it. What
 * remains are levels. A node cuts one level into bands; a band of an upper level is a run of rows
 * that look the same and share a child, and a band of the last level is a run of one source.
 *
 * Sizes count units: elements if there is a cast or a source has strides, and bytes otherwise. */
#ifndef RESHARD_GATHER_TREE_H
#define RESHARD_GATHER_TREE_H

#include "reshard/cast.h"
#include "reshard/gather.h"

#define GATHER_ZEROS SIZE_MAX

struct gather_node {
    size_t count;
    const struct gather_band *bands; /* In order, with no gaps. */
};

struct gather_band {
    uint64_t start, length; /* Rows of the result, or units on the last level. */
    union {
        struct gather_node child; /* Upper levels. With no bands, the rows are padding. */
        struct {
            size_t source; /* Or GATHER_ZEROS. */
            /* Of the run in the first row of every band above. */
            uint64_t offset;
            /* For each level, the distance between two of its rows or units in the source. */
            const uint64_t *strides;
        };
    };
};

struct gather {
    struct cast cast; /* Its sizes are those of a unit, also when nothing is cast. */
    uint64_t units;
    uint32_t levels;
    bool transposes;
    const uint64_t *strides; /* For each level, the size of one row or unit of the result. */
    struct gather_node root;
};

#endif
