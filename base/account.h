/* Charges a piece of work to the memory budget, and stops it when nobody wants its outcome.
 *
 * While account_run runs a function, all that its thread allocates through mem.h, and so through
 * arenas, buffers, tables and jansson, is charged before it is allocated. If the budget has no
 * room, the allocation fails. The function unwinds as it does for any error, waits its turn while
 * it holds nothing, and runs again with room set aside. So no thread waits for memory while it has
 * a lock or half a result, and waiting cannot deadlock.
 *
 * How new code is charged:
 * - The handler of a route that only reads runs under its request's account, up to the first block
 *   of its reply, and so does the proof of a commit. Such code needs to do nothing, but it must be
 *   safe to run again, and must pass a failed allocation on.
 * - What a download needs later comes from byte_source_open, cached_record_open or account_take.
 *   These wait as long as it takes, so a reply that has begun never fails for the budget.
 * - Other work that grows with tensors, files or ranks calls account_run itself.
 * - End large allocations with mem_free. After free() they stay charged until the account ends.
 * - A long loop that allocates nothing calls account_check.
 *
 * The first MiB of an account is free, so ordinary requests never wait. One thread uses an account
 * at a time. */
#ifndef BASE_ACCOUNT_H
#define BASE_ACCOUNT_H

#include "base/budget.h"
#include "base/digest.h"

/* Whether nobody wants the work any more. It is asked a few times a second. */
struct account_watch {
    bool (*is_abandoned)(const void *context); /* NULL for work that always goes on. */
    const void *context;
};

/* The value that a refused run was building for the cache. If another thread builds it meanwhile,
 * the work runs again without waiting for its turn. */
struct account_lack {
    bool (*is_there)(void *where, const struct digest *key); /* NULL if there was none. */
    void *where;
    struct digest key;
};

/* Set the fields down to `watch`, and turn.holds, and leave the rest zero. */
struct account {
    struct budget *budget;
    bool insists, hurries; /* See budget_turn. */
    struct account_watch watch;

    struct budget_turn turn;
    struct account_lack lack;
    size_t live, peak, charged;
    size_t handed;      /* To the budget, in this run. */
    size_t wanted;      /* What it would have had but for a refusal; 0 if there was none. */
    size_t unwatched;   /* Bytes allocated since the watch was last thought of. */
    int64_t watched_ms; /* When it was last asked. */
    bool has_turn;      /* This run began with a grant. */
    bool abandoned;
};

/* It must leave nothing behind when it fails. */
typedef int account_work(void *context, struct error *err);

/* Runs `work` until it ends for another reason than the budget. What it leaves allocated stays
 * charged until account_release. It fails with "busy" if the budget's queue stands still for too
 * long. Inside another run, it merely calls `work`, which is charged to the outer account. */
int account_run(struct account *account, account_work *work, void *context, struct error *err);
/* Accepts a zeroed account. */
void account_release(struct account *account);
/* account_run under an account that insists, for work that leaves its result in the cache. */
int account_insist(struct budget *budget, account_work *work, void *context, struct error *err);
/* budget_take under account_insist. The caller ends the buffer with budget_return. */
void *account_take(struct budget *budget, size_t size, struct error *err);

/* Fails if this thread's work was refused memory or is abandoned. Outside a run it succeeds. */
int account_check(struct error *err);

/* The rest is for the modules of this folder. Each concerns the account that this thread runs
 * under, and accepts that there is none. */

/* Whether `size` more bytes may be allocated. */
bool account_admit(size_t size);
void account_count(size_t allocated, size_t freed);
/* Charges `size` bytes to the budget for good, in place of the account. */
void account_hand_over(struct budget *budget, size_t size);
/* Gives back the room that was set aside and is not used. */
void account_settle(void);
/* Makes another account the thread's own, or none, and returns the one before. */
struct account *account_swap(struct account *account);
struct account *account_current(void);

#endif
