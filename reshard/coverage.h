/* The proof that distinct slices hold every element of a tensor exactly once. */
#ifndef RESHARD_COVERAGE_H
#define RESHARD_COVERAGE_H

#include "reshard/selection.h"

enum coverage_verdict { COVERAGE_EXACT, COVERAGE_HOLE, COVERAGE_OVERLAP };

struct coverage {
    enum coverage_verdict verdict; /* Of the first fault in row-major order. */
    struct selection region;       /* A box that no slice holds, or that two hold. */
    size_t first, second;          /* The two slices that overlap. */
};

/* A hole or an overlap is a verdict, not a failure. Padding and empty slices cover nothing. The
 * cost is n log n when the slices form a grid, as every layout's do. The region lives in the arena.
 * Fails for lack of memory, or with ERROR_TOO_LARGE on millions of staggered cuts. */
int coverage_prove(struct shape whole, const struct selection *slices, size_t count,
                   struct arena *arena, struct coverage *out, struct error *err);
/* The same for slices that are meant to overlap: the verdict is never COVERAGE_OVERLAP. */
int coverage_find_hole(struct shape whole, const struct selection *slices, size_t count,
                       struct arena *arena, struct coverage *out, struct error *err);

#endif
