/* The norms of a version's weights, in at most a few KiB, so that a run's history reads no weights.
 *
 * Tensors are dealt in turn into groups, and each group's L2 norm is kept. A model of up to
 * WEIGHT_NORM_GROUPS tensors has a group for each. Two tensors lie at least as far apart as their
 * norms do, so the groups of two versions bound the size of the change from below. */
#ifndef CHECKPOINT_CATALOG_WEIGHT_NORMS_H
#define CHECKPOINT_CATALOG_WEIGHT_NORMS_H

#include <stdbool.h>

#include "base/buffer.h"
#include "base/tensor.h"

enum { WEIGHT_NORM_GROUPS = 512 };

/* Start it zeroed. */
struct weight_norms {
    uint64_t tensor_count;
    uint64_t signature; /* Of the tensors' names and shapes, in order. */
    uint64_t inf;       /* Infinite elements. */
    double groups[WEIGHT_NORM_GROUPS];
};

void weight_norms_add(struct weight_norms *norms, const struct tensor *tensor, double norm,
                      uint64_t inf);
/* Appends nothing for no tensors. */
int weight_norms_encode(const struct weight_norms *norms, struct buffer *out, struct error *err);
/* False if the bytes are empty, or are no such encoding. */
bool weight_norms_decode(struct bytes encoded, struct weight_norms *out);

/* A result past the range of a double is given as the largest one. */
double weight_norms_total(const struct weight_norms *norms);
/* The least that the L2 norm of a - b can be; NaN unless they have the same names and shapes. */
double weight_norms_least_change(const struct weight_norms *a, const struct weight_norms *b);

#endif
