/* The memory budget that every large buffer comes from. Threads may share it.
 * Buffers are mapped, not taken from the heap: untouched pages cost nothing, and freed ones go
 * back to the system, apart from a few that are kept for reuse. */
#ifndef BASE_BUDGET_H
#define BASE_BUDGET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct budget;

int budget_new(size_t limit, struct budget **out, struct error *err);
/* Accepts NULL. Every buffer must have been returned. */
void budget_free(struct budget *budget);

/* A page-aligned buffer with unspecified content. Waits up to `wait_ms` for room, then returns
 * NULL with ERROR_UNAVAILABLE. */
void *budget_take(struct budget *budget, size_t size, int64_t wait_ms, struct error *err);
/* `size` is what was taken. Accepts NULL. */
void budget_return(struct budget *budget, void *buffer, size_t size);

/* Counts memory that the caller allocates itself, such as a parsed header. */
int budget_charge(struct budget *budget, size_t size, int64_t wait_ms, struct error *err);
void budget_refund(struct budget *budget, size_t size);

/* A charge that follows the peak of something that grows with its input. Set `budget` and leave the
 * rest zero. The first MiB is free, so that ordinary requests never wait for memory. */
struct budget_hold {
    struct budget *budget;
    size_t charged;
};

/* Covers `size` bytes in all. Waits a while for room, then fails with ERROR_UNAVAILABLE; a size
 * that even an idle budget could not cover is ERROR_TOO_LARGE. */
int budget_hold_raise(struct budget_hold *hold, size_t size, struct error *err);
void budget_hold_release(struct budget_hold *hold);

/* Names a function that frees and refunds some memory that is merely cached, and returns false if
 * it has none. A charge that does not fit calls it before waiting. Set it while no other thread
 * uses the budget. */
void budget_set_reclaim(struct budget *budget, bool (*reclaim)(void *context), void *context);
/* Tells waiting charges that there may be more to reclaim. */
void budget_wake(struct budget *budget);

size_t budget_used(struct budget *budget);

#endif
