#include "base/account.h"

#include <malloc.h>

#include "base/checked.h"
#include "base/clock.h"

enum { FREE_BYTES = 1 << 20, STEP = 1 << 20, WATCH_MS = 100, TRIM_FROM = 2 << 20 };

static _Thread_local struct account *current;

struct account *account_current(void)
{
    return current;
}

struct account *account_swap(struct account *account)
{
    struct account *before = current;

    current = account;
    return before;
}

static bool is_abandoned(struct account *account)
{
    int64_t now;

    if (account->abandoned || !account->watch.is_abandoned)
        return account->abandoned;
    now = clock_steady_ms();
    if (now - account->watched_ms >= WATCH_MS) {
        account->watched_ms = now;
        account->abandoned = account->watch.is_abandoned(account->watch.context);
    }
    return account->abandoned;
}

static int fail_abandoned(struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "the work was stopped, since nobody waits for it");
}

int account_check(struct error *err)
{
    if (!current)
        return 0;
    if (is_abandoned(current))
        return fail_abandoned(err);
    /* The caller may read for a long time, and has no use for spare room meanwhile. */
    if (current->charged > current->live)
        account_settle();
    return current->wanted ? error_no_memory(err) : 0;
}

bool account_admit(size_t size)
{
    struct account *account = current;

    if (!account)
        return true;
    account->unwatched += size;
    if (account->unwatched >= STEP) {
        account->unwatched = 0;
        (void)is_abandoned(account);
    }
    if (account->wanted || account->abandoned)
        return false;
    if (account->live + size <= account->charged + FREE_BYTES)
        return true;

    size_t more = max_u64(account->live + size - account->charged - FREE_BYTES, STEP);

    if (!budget_grow(account->budget, &account->turn, more)) {
        account->wanted = account->charged + more;
        return false;
    }
    account->charged += more;
    return true;
}

void account_count(size_t allocated, size_t freed)
{
    if (!current)
        return;
    current->live += allocated;
    current->peak = max_u64(current->peak, current->live);
    /* It may have been allocated before the run. */
    current->live -= min_u64(freed, current->live);
}

void account_hand_over(struct budget *budget, size_t size)
{
    size_t paid = 0;

    if (current) {
        paid = min_u64(size, current->charged);
        current->charged -= paid;
        current->handed += size;
        account_count(0, size);
    }
    if (size > paid)
        budget_overdraw(budget, size - paid);
}

static void settle(struct account *account)
{
    size_t due = account->live - min_u64(account->live, FREE_BYTES);

    if (due > account->charged)
        budget_overdraw(account->budget, due - account->charged);
    else if (due < account->charged)
        budget_refund(account->budget, account->charged - due);
    account->charged = due;
}

void account_settle(void)
{
    if (current)
        settle(current);
}

void account_release(struct account *account)
{
    account->live = 0;
    settle(account);
}

static bool has_arrived(const struct account_lack *lack)
{
    return lack->is_there && lack->is_there(lack->where, &lack->key);
}

static int wait_turn(struct account *account, struct error *err)
{
    struct budget_turn *turn = &account->turn;
    enum budget_answer answer = BUDGET_NOT_YET;
    /* What a run gave to the cache may be evicted to make room for the next. Others may as well
     * be holding it by now, so it counts only as grants prove too small. */
    size_t need =
        max_u64(account->wanted, min_u64(account->wanted + account->handed, 2 * turn->need));

    budget_queue(account->budget, turn, need);
    account->wanted = 0;
    while (answer == BUDGET_NOT_YET && !is_abandoned(account) && !has_arrived(&account->lack))
        answer = budget_await(account->budget, turn, WATCH_MS, &account->charged);
    budget_dequeue(account->budget, turn);
    account->has_turn = answer == BUDGET_GRANTED;
    if (account->abandoned)
        return fail_abandoned(err);
    return answer == BUDGET_BUSY ? budget_fail_busy(err) : 0;
}

int account_run(struct account *account, account_work *work, void *context, struct error *err)
{
    size_t live_before = account->live;
    int rc;

    if (current)
        return work(context, err);
    account->turn.insists = account->insists || account->hurries;
    account->turn.hurries = account->hurries;
    account->watched_ms = clock_steady_ms();
    do {
        account->handed = account->peak = 0;
        account->lack.is_there = NULL;
        current = account;
        rc = work(context, err);
        current = NULL;
        if (rc < 0)
            account->live = live_before;
        /* Each of the C library's heaps would keep what was freed in it, uncharged. */
        if (account->peak > account->live + TRIM_FROM)
            malloc_trim(0);
        settle(account);
        budget_end_turn(account->budget, &account->turn);
        if (rc < 0 && account->abandoned)
            return fail_abandoned(err);
    } while (rc < 0 && account->wanted && wait_turn(account, err) == 0);
    account->wanted = 0;
    account->has_turn = false;
    return rc;
}

int account_insist(struct budget *budget, account_work *work, void *context, struct error *err)
{
    struct account account = {.budget = budget, .insists = true};
    int rc = account_run(&account, work, context, err);

    account_release(&account);
    return rc;
}

struct buffer_order {
    struct budget *budget;
    size_t size;
    void *buffer;
};

static int take_buffer(void *context, struct error *err)
{
    struct buffer_order *order = context;

    if (!account_admit(order->size))
        return error_no_memory(err);
    account_count(order->size, 0);
    account_hand_over(order->budget, order->size);
    order->buffer = budget_take_charged(order->budget, order->size, err);
    return order->buffer ? 0 : -1;
}

void *account_take(struct budget *budget, size_t size, struct error *err)
{
    struct buffer_order order = {budget, size, NULL};

    return account_insist(budget, take_buffer, &order, err) < 0 ? NULL : order.buffer;
}
