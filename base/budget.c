#include "base/budget.h"

#include <assert.h>
#include <pthread.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/fault.h"
#include "base/mem.h"

/* Spare buffers save a steady stream the page faults of fresh memory. */
enum { SPARE_COUNT = 32, SPARE_BYTES = 48 << 20 };

/* A holder has buffers too, and would wait for itself if it could take the last HOLD_MARGIN. */
enum { HOLD_STEP = 1 << 20, HOLD_MARGIN = 16 << 20, HOLD_WAIT_MS = 10000 };

struct spare {
    void *buffer;
    size_t size;
};

struct budget {
    pthread_mutex_t lock;
    pthread_cond_t refunded;
    size_t limit, used;
    uint64_t wakes; /* Counts the broadcasts of `refunded`, so that none is missed. */
    bool (*reclaim)(void *context);
    void *reclaim_context;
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

void budget_set_reclaim(struct budget *budget, bool (*reclaim)(void *context), void *context)
{
    budget->reclaim = reclaim;
    budget->reclaim_context = context;
}

/* Called and left with the lock held. Returns whether it is worth looking for room again. */
static bool reclaim_some(struct budget *budget)
{
    uint64_t wakes = budget->wakes;
    bool freed;

    if (!budget->reclaim)
        return false;
    pthread_mutex_unlock(&budget->lock);
    freed = budget->reclaim(budget->reclaim_context);
    pthread_mutex_lock(&budget->lock);
    return freed || budget->wakes != wakes;
}

int budget_charge(struct budget *budget, size_t size, int64_t wait_ms, struct error *err)
{
    int64_t deadline = clock_steady_ms() + wait_ms;
    bool may_wait = wait_ms > 0;
    bool fits;

    if (size > budget->limit)
        return error_set(err, ERROR_TOO_LARGE,
                         "this needs %zu bytes of memory and the server's budget is %zu", size,
                         budget->limit);
    pthread_mutex_lock(&budget->lock);
    while (size > budget->limit - budget->used) {
        if (reclaim_some(budget))
            continue;
        if (!may_wait)
            break;
        may_wait = clock_wait_until(&budget->refunded, &budget->lock, deadline);
    }
    fits = size <= budget->limit - budget->used;
    if (fits)
        budget->used += size;
    pthread_mutex_unlock(&budget->lock);
    if (!fits)
        return error_set_code(err, CODE_BUSY,
                              "the server's memory budget is in use; try again shortly");
    return 0;
}

void budget_refund(struct budget *budget, size_t size)
{
    pthread_mutex_lock(&budget->lock);
    assert(size <= budget->used);
    budget->used -= size;
    budget->wakes++;
    pthread_cond_broadcast(&budget->refunded);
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
    void *buffer = MAP_FAILED;

    assert(size > 0);
    if (budget_charge(budget, size, wait_ms, err) < 0)
        return NULL;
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
    size_t dropped_count = 0;

    if (!buffer)
        return;
    if (size > SPARE_BYTES / 4) {
        dropped[dropped_count++] = (struct spare){buffer, size};
    } else {
        pthread_mutex_lock(&budget->lock);
        while (budget->spare_count == SPARE_COUNT || budget->spare_bytes + size > SPARE_BYTES)
            dropped[dropped_count++] = remove_spare(budget, 0);
        budget->spares[budget->spare_count++] = (struct spare){buffer, size};
        budget->spare_bytes += size;
        pthread_mutex_unlock(&budget->lock);
    }
    for (size_t i = 0; i < dropped_count; i++)
        munmap(dropped[i].buffer, dropped[i].size);
    budget_refund(budget, size);
}

size_t budget_used(struct budget *budget)
{
    size_t used;

    pthread_mutex_lock(&budget->lock);
    used = budget->used;
    pthread_mutex_unlock(&budget->lock);
    return used;
}
