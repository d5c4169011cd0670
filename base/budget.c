#include "base/budget.h"

#include <assert.h>
#include <pthread.h>
#include <sys/mman.h>

#include "base/account.h"
#include "base/checked.h"
#include "base/clock.h"
#include "base/fault.h"
#include "base/mem.h"

/* Spare buffers save a steady stream the page faults of fresh memory. */
enum { SPARE_COUNT = 32, SPARE_BYTES = 48 << 20, SPARE_DIVISOR = 8 };

/* A holder has buffers too, and would wait for itself if it could take the last HOLD_MARGIN. */
enum { HOLD_STEP = 1 << 20, HOLD_MARGIN = 16 << 20, HOLD_WAIT_MS = 10000 };

enum {
    IDLE_DIVISOR = 8,  /* A budget of which no more than this part is used counts as idle. */
    GRANT_DIVISOR = 4, /* A grant is at least this part of the budget, if that much is free. */
    SHORT_STALL_MS = 1000,
    LONG_STALL_MS = 30000,
};

struct spare {
    void *buffer;
    size_t size;
};

struct budget {
    pthread_mutex_t lock;
    pthread_cond_t refunded;
    size_t limit, used;
    uint64_t wakes; /* Counts the broadcasts of `refunded`, so that none is missed. */
    struct budget_reclaimer *reclaimers;
    struct budget_turn *queue; /* In the order in which they are served. */
    uint64_t tickets;
    int64_t moved_ms;     /* When the queue was last granted anything. */
    uint64_t growing;     /* The ticket that got it, until that turn ends. */
    unsigned overdrafts;  /* The turns that may now pass the limit. */
    int64_t overdrawn_ms; /* When the last of them began. */
    size_t overdrawn_to;  /* What was used when the last of them ended; 0 once all fits again. */
    struct spare spares[SPARE_COUNT]; /* The oldest first. */
    size_t spare_count, spare_bytes;
};

int budget_new(size_t limit, struct budget **out, struct error *err)
{
    struct budget *budget = mem_alloc(1, sizeof *budget, err);

    if (!budget)
        return -1;
    pthread_mutex_init(&budget->lock, NULL);
    pthread_cond_init(&budget->refunded, NULL);
    budget->limit = limit;
    *out = budget;
    return 0;
}

void budget_free(struct budget *budget)
{
    if (!budget)
        return;
    assert(budget->used == 0);
    for (size_t i = 0; i < budget->spare_count; i++)
        munmap(budget->spares[i].buffer, budget->spares[i].size);
    pthread_cond_destroy(&budget->refunded);
    pthread_mutex_destroy(&budget->lock);
    free(budget);
}

void budget_add_reclaimer(struct budget *budget, struct budget_reclaimer *reclaimer)
{
    reclaimer->next = budget->reclaimers;
    budget->reclaimers = reclaimer;
}

void budget_remove_reclaimer(struct budget *budget, struct budget_reclaimer *reclaimer)
{
    struct budget_reclaimer **link = &budget->reclaimers;

    while (*link != reclaimer)
        link = &(*link)->next;
    *link = reclaimer->next;
}

/* Called and left with the lock held. Returns whether it is worth looking for room again. */
static bool reclaim_some(struct budget *budget)
{
    uint64_t wakes = budget->wakes;
    bool freed = false;

    pthread_mutex_unlock(&budget->lock);
    for (const struct budget_reclaimer *at = budget->reclaimers; at && !freed; at = at->next)
        freed = at->reclaim(at->context);
    pthread_mutex_lock(&budget->lock);
    return freed || budget->wakes != wakes;
}

/* The functions from here to decide are called and left with the lock held. */
static size_t room(const struct budget *budget)
{
    return budget->limit - min_u64(budget->used, budget->limit);
}

static bool make_room(struct budget *budget, size_t size)
{
    while (size > room(budget) && reclaim_some(budget))
        continue;
    return size <= room(budget);
}

static void wake(struct budget *budget)
{
    budget->wakes++;
    pthread_cond_broadcast(&budget->refunded);
}

/* A turn that was never refused has no ticket yet, and comes last. */
static bool goes_before(const struct budget_turn *a, const struct budget_turn *b)
{
    return a->insists != b->insists ? a->insists : !b->ticket || a->ticket < b->ticket;
}

static void enqueue(struct budget *budget, struct budget_turn *turn, size_t need)
{
    struct budget_turn **link = &budget->queue;

    if (!turn->ticket)
        turn->ticket = ++budget->tickets;
    while (*link && goes_before(*link, turn))
        link = &(*link)->next;
    turn->need = need;
    turn->queued_ms = clock_steady_ms();
    turn->next = *link;
    *link = turn;
}

static void dequeue(struct budget *budget, struct budget_turn *turn)
{
    struct budget_turn **link = &budget->queue;

    while (*link != turn)
        link = &(*link)->next;
    *link = turn->next;
    pthread_cond_broadcast(&budget->refunded);
}

static int64_t stalled_ms(const struct budget *budget, const struct budget_turn *turn)
{
    return clock_steady_ms() -
           (turn->queued_ms > budget->moved_ms ? turn->queued_ms : budget->moved_ms);
}

/* What those in the queue hold cannot come free until one of them is served. */
static bool is_idle(const struct budget *budget)
{
    size_t held = 0;

    for (const struct budget_turn *turn = budget->queue; turn; turn = turn->next)
        held += turn->holds;
    return budget->used <= held + budget->limit / IDLE_DIVISOR;
}

/* Those who insist may hold memory while they wait, so in the end each of them is let through. */
static bool may_overdraw(const struct budget *budget, const struct budget_turn *turn)
{
    int64_t stalled = stalled_ms(budget, turn), now = clock_steady_ms();

    if (turn->insists && stalled >= LONG_STALL_MS)
        return true;
    /* The memory may be held for hours. Beside other overdrafts, one of these begins a second. */
    if (turn->hurries && now - turn->queued_ms >= SHORT_STALL_MS &&
        (budget->overdrafts == 0 || now - budget->overdrawn_ms >= SHORT_STALL_MS))
        return true;
    if (budget->overdrafts > 0)
        return false;
    if (is_idle(budget))
        return true;
    return turn->insists && ((budget->used <= budget->limit && stalled >= SHORT_STALL_MS) ||
                             budget->used + turn->need <= budget->overdrawn_to);
}

static enum budget_answer decide(struct budget *budget, struct budget_turn *turn, size_t *charged)
{
    bool stalled = stalled_ms(budget, turn) >= LONG_STALL_MS;
    size_t grant = max_u64(3 * turn->need, budget->limit / GRANT_DIVISOR);

    /* A first in line that cannot be served holds up the others only for so long. */
    if (budget->queue != turn && !turn->insists && !stalled)
        return BUDGET_NOT_YET;
    /* Turns that grow side by side in little room would only get each other refused. */
    if (budget->growing && room(budget) < grant &&
        clock_steady_ms() - budget->moved_ms < SHORT_STALL_MS)
        return BUDGET_NOT_YET;
    /* The need is what a run got as far as. More room than that keeps the runs few. */
    if (!make_room(budget, 2 * turn->need) && room(budget) < turn->need) {
        if (!may_overdraw(budget, turn))
            return stalled && !turn->insists ? BUDGET_BUSY : BUDGET_NOT_YET;
        grant = budget->limit;
        turn->overdraws = true;
        budget->overdrafts++;
        budget->overdrawn_ms = clock_steady_ms();
    }
    grant = min_u64(grant, room(budget));
    budget->used += grant;
    *charged += grant;
    budget->growing = turn->ticket;
    budget->moved_ms = clock_steady_ms();
    return BUDGET_GRANTED;
}

bool budget_grow(struct budget *budget, struct budget_turn *turn, size_t size)
{
    bool granted;

    pthread_mutex_lock(&budget->lock);
    granted =
        turn->insists || turn->overdraws || !budget->queue || !goes_before(budget->queue, turn);
    granted = granted && (make_room(budget, size) || turn->overdraws);
    if (granted)
        budget->used += size;
    pthread_mutex_unlock(&budget->lock);
    return granted;
}

void budget_queue(struct budget *budget, struct budget_turn *turn, size_t need)
{
    pthread_mutex_lock(&budget->lock);
    enqueue(budget, turn, need);
    pthread_mutex_unlock(&budget->lock);
}

enum budget_answer budget_await(struct budget *budget, struct budget_turn *turn, int64_t wait_ms,
                                size_t *charged)
{
    int64_t deadline = clock_steady_ms() + wait_ms;
    enum budget_answer answer;

    pthread_mutex_lock(&budget->lock);
    do {
        answer = decide(budget, turn, charged);
    } while (answer == BUDGET_NOT_YET &&
             clock_wait_until(&budget->refunded, &budget->lock, deadline));
    pthread_mutex_unlock(&budget->lock);
    return answer;
}

void budget_dequeue(struct budget *budget, struct budget_turn *turn)
{
    pthread_mutex_lock(&budget->lock);
    dequeue(budget, turn);
    pthread_mutex_unlock(&budget->lock);
}

void budget_end_turn(struct budget *budget, struct budget_turn *turn)
{
    if (!turn->ticket)
        return;
    pthread_mutex_lock(&budget->lock);
    if (budget->growing == turn->ticket)
        budget->growing = 0;
    if (turn->overdraws) {
        turn->overdraws = false;
        budget->overdrafts--;
        budget->overdrawn_to = budget->used;
    }
    wake(budget);
    pthread_mutex_unlock(&budget->lock);
}

int budget_fail_busy(struct error *err)
{
    return error_set_code(err, CODE_BUSY,
                          "the server's memory budget is in use; try again shortly, or raise "
                          "--memory-bytes");
}

int budget_charge(struct budget *budget, size_t size, int64_t wait_ms, struct error *err)
{
    int64_t deadline = clock_steady_ms() + wait_ms;
    bool fits;

    if (size > budget->limit)
        return error_set(err, ERROR_TOO_LARGE,
                         "this needs %zu bytes of memory and the server's budget is %zu", size,
                         budget->limit);
    /* Or the thread could wait for the room that was set aside for it. */
    account_settle();
    pthread_mutex_lock(&budget->lock);
    fits = make_room(budget, size);
    if (!fits && wait_ms > 0) {
        /* Its place in the queue keeps work that can run again from taking what comes free. */
        struct budget_turn turn = {.insists = true};

        enqueue(budget, &turn, size);
        while (!fits && clock_wait_until(&budget->refunded, &budget->lock, deadline))
            fits = make_room(budget, size);
        dequeue(budget, &turn);
    }
    if (fits)
        budget->used += size;
    pthread_mutex_unlock(&budget->lock);
    return fits ? 0 : budget_fail_busy(err);
}

void budget_overdraw(struct budget *budget, size_t size)
{
    pthread_mutex_lock(&budget->lock);
    (void)make_room(budget, size);
    budget->used += size;
    pthread_mutex_unlock(&budget->lock);
}

void budget_refund(struct budget *budget, size_t size)
{
    pthread_mutex_lock(&budget->lock);
    assert(size <= budget->used);
    budget->used -= size;
    if (budget->used <= budget->limit)
        budget->overdrawn_to = 0;
    wake(budget);
    pthread_mutex_unlock(&budget->lock);
}

void budget_wake(struct budget *budget)
{
    budget_refund(budget, 0);
}

int budget_hold_raise(struct budget_hold *hold, size_t size, struct error *err)
{
    size_t wanted = size - size % HOLD_STEP;

    if (wanted <= hold->charged)
        return 0;
    if (wanted + HOLD_MARGIN > hold->budget->limit)
        return error_set(
            err, ERROR_TOO_LARGE,
            "reading it takes more memory than the server's budget of %zu bytes can spare; "
            "split it, or raise --memory-bytes",
            hold->budget->limit);
    if (budget_charge(hold->budget, wanted - hold->charged, HOLD_WAIT_MS, err) < 0)
        return -1;
    hold->charged = wanted;
    return 0;
}

void budget_hold_release(struct budget_hold *hold)
{
    if (hold->charged > 0)
        budget_refund(hold->budget, hold->charged);
    hold->charged = 0;
}

static struct spare remove_spare(struct budget *budget, size_t at)
{
    struct spare spare = budget->spares[at];

    budget->spare_count--;
    budget->spare_bytes -= spare.size;
    for (size_t i = at; i < budget->spare_count; i++)
        budget->spares[i] = budget->spares[i + 1];
    return spare;
}

static void *take_spare(struct budget *budget, size_t size)
{
    void *buffer = NULL;

    pthread_mutex_lock(&budget->lock);
    for (size_t i = budget->spare_count; i > 0 && !buffer; i--) {
        if (budget->spares[i - 1].size == size)
            buffer = remove_spare(budget, i - 1).buffer;
    }
    pthread_mutex_unlock(&budget->lock);
    return buffer;
}

void *budget_take(struct budget *budget, size_t size, int64_t wait_ms, struct error *err)
{
    return budget_charge(budget, size, wait_ms, err) < 0 ? NULL
                                                         : budget_take_charged(budget, size, err);
}

void *budget_take_charged(struct budget *budget, size_t size, struct error *err)
{
    void *buffer = MAP_FAILED;

    assert(size > 0);
    if (!fault_hit(FAULT_ALLOC)) {
        buffer = take_spare(budget, size);
        if (!buffer)
            buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    if (buffer != MAP_FAILED)
        return buffer;
    budget_refund(budget, size);
    (void)error_no_memory(err);
    return NULL;
}

void budget_return(struct budget *budget, void *buffer, size_t size)
{
    struct spare dropped[SPARE_COUNT];
    size_t dropped_count = 0, most = min_u64(SPARE_BYTES, budget->limit / SPARE_DIVISOR);

    if (!buffer)
        return;
    if (size > min_u64(SPARE_BYTES / 4, most)) {
        dropped[dropped_count++] = (struct spare){buffer, size};
    } else {
        pthread_mutex_lock(&budget->lock);
        while (budget->spare_count == SPARE_COUNT || budget->spare_bytes + size > most)
            dropped[dropped_count++] = remove_spare(budget, 0);
        budget->spares[budget->spare_count++] = (struct spare){buffer, size};
        budget->spare_bytes += size;
        pthread_mutex_unlock(&budget->lock);
    }
    for (size_t i = 0; i < dropped_count; i++)
        munmap(dropped[i].buffer, dropped[i].size);
    budget_refund(budget, size);
}

size_t budget_limit(const struct budget *budget)
{
    return budget->limit;
}

size_t budget_used(struct budget *budget)
{
    size_t used;

    pthread_mutex_lock(&budget->lock);
    used = budget->used;
    pthread_mutex_unlock(&budget->lock);
    return used;
}

size_t budget_waiting(struct budget *budget)
{
    size_t count = 0;

    pthread_mutex_lock(&budget->lock);
    for (const struct budget_turn *turn = budget->queue; turn; turn = turn->next)
        count++;
    pthread_mutex_unlock(&budget->lock);
    return count;
}
