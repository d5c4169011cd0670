/* How the ranks of one stage divide a tensor. Rules and MindSpore strategies both compile to this.
 *
 * A rank's place in its stage gives it a share number in each dimension, and a share number and
 * the dimension's length give its intervals. */
#ifndef LAYOUTS_SPLIT_RULE_H
#define LAYOUTS_SPLIT_RULE_H

#include "reshard/selection.h"

enum { LIMIT_MESH_AXES = 32, LIMIT_PARTS = 4096 };

/* One axis of the device mesh: a place's coordinate on it is place / stride % size. */
struct mesh_axis {
    uint32_t stride, size;
};

/* Coordinates read as one number, the major one first. */
struct mesh_axes {
    size_t count;
    const struct mesh_axis *axes;
};

enum uneven { UNEVEN_REFUSE, UNEVEN_CEIL, UNEVEN_BALANCED, UNEVEN_PAD };

struct lengths {
    size_t count;
    const uint64_t *values;
};

/* place_key.c lists every field. */
struct dim_split {
    struct mesh_axes axes;
    uint32_t share_count; /* The product of their sizes. */
    /* Optimizer sharding: each share is cut again into `subshare_count`, picked by the rank's
     * number among its replicas. */
    struct mesh_axes replica_axes;
    uint32_t subshare_count;
    enum uneven uneven;
    bool repeat;
    uint64_t unit;
    uint64_t pad_to; /* 0 if not given, as is `size`. */
    uint64_t size;
    /* At most one of these: parts that are each cut on their own; as many equal parts as `bands`;
     * or the length of each share. */
    struct lengths parts;
    uint32_t bands;
    struct lengths manual;
};

#define DIM_SPLIT_WHOLE ((struct dim_split){.share_count = 1, .subshare_count = 1, .unit = 1})

struct split_rule {
    uint32_t ndim; /* Later dimensions are whole. */
    const struct dim_split *dims;
};

uint32_t mesh_axes_size(struct mesh_axes axes);

/* How many share numbers the dimension has, and the one of a place. */
uint32_t dim_split_count(const struct dim_split *dim);
uint32_t dim_split_index(const struct dim_split *dim, uint32_t place);
/* The length that the cut states, by size, parts or share; false if it states none. */
bool dim_split_stated_length(const struct dim_split *dim, uint64_t *out);

/* Whether any dimension has more than one share. */
bool split_rule_splits(struct split_rule cut);
/* Whether equal slice numbers mean equal selections under both. */
bool split_rule_same_slices(struct split_rule a, struct split_rule b);

/* A cut laid on a shape that it fits. */
struct fitted_split {
    struct split_rule cut;
    struct shape whole;
    uint32_t slice_count;        /* Slice numbers lie below this. */
    uint32_t copies[LIMIT_DIMS]; /* Neighbouring shares that `repeat` makes equal. */
    bool overlapping;            /* Unequal shares hold some of the same elements. */
};

/* ERROR_IMPOSSIBLE, with the sizes that would fit, if the shape cannot be cut so. */
int split_rule_fit(struct split_rule cut, struct shape whole, struct fitted_split *out,
                   struct error *err);
/* A number that is equal for replicas, and only for them unless their shares are empty. */
uint32_t split_rule_slice(const struct fitted_split *fitted, uint32_t place);
int split_rule_select(const struct fitted_split *fitted, uint32_t place, struct arena *arena,
                      struct selection *out, struct error *err);

#endif
