/* A sweep cuts one dimension into bands, each held by one unchanging set of slices. Sweeping the
 * next dimension within each band is how both the coverage proof and the gather see a tensor. */
#ifndef RESHARD_SWEEP_H
#define RESHARD_SWEEP_H

#include "reshard/selection.h"

/* One interval of one slice. */
struct sweep_span {
    uint64_t start, end;
    uint64_t local; /* Where `start` lies in the slice's own dense dimension. */
    size_t slice;
};

struct sweep {
    const struct selection *slices;
    uint32_t dim;
    uint64_t length;
    struct sweep_span *spans; /* By start. */
    size_t span_count, span_room, next_span;
    uint64_t position;
    struct sweep_span *active; /* The spans that hold the current band. */
    size_t active_count;
    uint64_t *work; /* Shared by the sweeps of one tensor, to bound their cost. */
};

/* Makes room for any subset of the slices, which stay borrowed. `*work` starts at 0. */
int sweep_init(struct sweep *sweep, const struct selection *slices, size_t count,
               struct shape whole, uint32_t dim, uint64_t *work, struct arena *arena,
               struct error *err);
/* Starts over with the slices of those spans, such as the active ones of the dimension before. */
void sweep_start(struct sweep *sweep, const struct sweep_span *among, size_t count);
/* Moves to the band that begins at `start` and ends, by `limit` at the latest, at *end. Both lie
 * within the dimension. Moving forwards is cheap. Fails with ERROR_TOO_LARGE. */
int sweep_band(struct sweep *sweep, uint64_t start, uint64_t limit, uint64_t *end,
               struct error *err);

#endif
