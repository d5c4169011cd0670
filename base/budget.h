/* The memory budget, and the queue of those who wait for room in it. Threads may share it.
 * Most memory is charged to it through account.h. Uploads, which cannot run twice, use a hold.
 *
 * Its buffers are mapped, not taken from the heap: untouched pages cost nothing, and freed ones go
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
/* The same for a buffer whose size is already charged. A failure refunds it. */
void *budget_take_charged(struct budget *budget, size_t size, struct error *err);
/* `size` is what was taken. Accepts NULL. */
void budget_return(struct budget *budget, void *buffer, size_t size);

/* Counts memory that the caller allocates itself, such as a parsed header. */
int budget_charge(struct budget *budget, size_t size, int64_t wait_ms, struct error *err);
/* Counts memory that exists already, whether or not there is room. */
void budget_overdraw(struct budget *budget, size_t size);
void budget_refund(struct budget *budget, size_t size);
int budget_fail_busy(struct error *err);

/* One account's standing with the budget. Turns are served in the order of their first refusal.
 *
 * As a rule, one turn at a time may pass the limit. An ordinary one does so when it needs more than
 * there is and nearly nothing else is charged; it is then served alone. */
struct budget_turn {
    /* It must not fail: it goes before the others, is never told "busy", and passes the limit when
     * waiting does not help. */
    bool insists;
    /* It insists, and holds nothing once it has ended. It waits a second or two at most. */
    bool hurries;
    /* What stays charged for it while it waits, such as its request's body. */
    size_t holds;

    /* The rest is the budget's own, and starts as zero. */
    uint64_t ticket;
    size_t need;
    int64_t queued_ms;
    bool overdraws;
    struct budget_turn *next;
};

enum budget_answer { BUDGET_NOT_YET, BUDGET_GRANTED, BUDGET_BUSY };

/* Charges `size` more if there is room now and nobody who goes before `turn` waits for it. */
bool budget_grow(struct budget *budget, struct budget_turn *turn, size_t size);
/* Joins the queue for `need` bytes. The caller leaves it with budget_dequeue, whatever happens. */
void budget_queue(struct budget *budget, struct budget_turn *turn, size_t need);
/* Waits up to `wait_ms`. A grant, which may be more than the need, is added to *charged. */
enum budget_answer budget_await(struct budget *budget, struct budget_turn *turn, int64_t wait_ms,
                                size_t *charged);
void budget_dequeue(struct budget *budget, struct budget_turn *turn);
/* Says that the work has stopped growing, so that another turn may pass the limit. */
void budget_end_turn(struct budget *budget, struct budget_turn *turn);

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

/* Frees and refunds some memory that is merely cached, and returns false if it has none. */
struct budget_reclaimer {
    bool (*reclaim)(void *context);
    void *context;
    struct budget_reclaimer *next; /* The budget's own. */
};

/* A charge that does not fit asks the reclaimers before it waits, the last one added first. They
 * are borrowed. Add and remove them while no other thread uses the budget. */
void budget_add_reclaimer(struct budget *budget, struct budget_reclaimer *reclaimer);
void budget_remove_reclaimer(struct budget *budget, struct budget_reclaimer *reclaimer);
/* Tells waiting charges that there may be more to reclaim. */
void budget_wake(struct budget *budget);

size_t budget_limit(const struct budget *budget);
size_t budget_used(struct budget *budget);
/* How many wait for room. */
size_t budget_waiting(struct budget *budget);

#endif
