/* The vector kernels behind stats_add. */
#ifndef RESHARD_STATS_KERNELS_H
#define RESHARD_STATS_KERNELS_H

#include "reshard/stats.h"

enum { STATS_BLOCK = 4096 }; /* Bytes. */

/* Adds one block. It returns false and adds nothing if the squares do not fit its registers. */
typedef bool stats_kernel(struct stats *stats, const uint8_t *block);

/* NULL if this processor lacks AVX2, F16C or FMA, or the type has no kernel. */
stats_kernel *stats_avx2_kernel(enum dtype dtype);

#endif
