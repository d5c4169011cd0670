#include <pthread.h>

#include "base/account.h"
#include "base/arena.h"
#include "base/cache.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/mem.h"
#include "tests/unit/check.h"

enum { THREADS = 8, BLOCK = 64 << 10 };

static const size_t MIB = 1 << 20, BUDGET = 16 << 20;
static struct budget *budget;
static struct cache *cache;
static atomic_size_t allocated, most_allocated;

struct job {
    struct account account;
    size_t bytes;
    uint8_t key; /* If it is not 0, the bytes are those of a cached value. */
    atomic_bool gone;
    atomic_int runs;
    int rc;
    struct error err;
    pthread_t thread;
};

static bool is_gone(const void *job)
{
    return ((const struct job *)job)->gone;
}

static int fill(struct arena *arena, size_t bytes, struct error *err)
{
    size_t own = 0;

    while (own < bytes && arena_alloc(arena, 1, BLOCK, err)) {
        size_t now = atomic_fetch_add(&allocated, BLOCK) + BLOCK, most = most_allocated;

        while (now > most && !atomic_compare_exchange_weak(&most_allocated, &most, now))
            continue;
        own += BLOCK;
    }
    clock_sleep_ms(1);
    allocated -= own;
    return own < bytes ? -1 : 0;
}

struct value {
    struct cached cached;
    struct arena arena;
};

static void destroy(struct cached *cached)
{
    struct value *value = CACHED_OWNER(cached, struct value, cached);

    arena_release(&value->arena);
    mem_free(value);
}

static int load(void *context, struct cached **out, struct error *err)
{
    const struct job *job = context;
    struct value *value = mem_alloc(1, sizeof *value, err);

    if (!value)
        return -1;
    cached_init(&value->cached, destroy);
    if (fill(&value->arena, job->bytes, err) < 0) {
        cached_release(&value->cached);
        return -1;
    }
    value->cached.bytes = value->arena.bytes;
    *out = &value->cached;
    return 0;
}

static int work(void *context, struct error *err)
{
    struct job *job = context;
    struct cached *value = NULL;
    int rc;

    job->runs++;
    rc = job->key ? cache_get(cache, &(struct digest){{job->key}}, load, job, &value, err)
                  : load(job, &value, err);
    cached_release(value);
    return rc;
}

static void *run_job(void *context)
{
    struct job *job = context;

    job->account.budget = budget;
    job->account.watch = (struct account_watch){is_gone, job};
    job->rc = account_run(&job->account, work, job, &job->err);
    account_release(&job->account);
    return NULL;
}

static void start(struct job *job)
{
    assert_int_equal(pthread_create(&job->thread, NULL, run_job, job), 0);
}

static int finish(struct job *job)
{
    assert_int_equal(pthread_join(job->thread, NULL), 0);
    return job->rc;
}

static void await_waiters(size_t count)
{
    while (budget_waiting(budget) != count)
        clock_sleep_ms(1);
}

static void test_work_that_does_not_fit_together_takes_turns(void **state)
{
    struct job jobs[THREADS] = {0};

    (void)state;
    for (int i = 0; i < THREADS; i++) {
        jobs[i].bytes = 10 * MIB;
        start(&jobs[i]);
    }
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(finish(&jobs[i]), 0);
    assert_in_range(most_allocated, 10 * MIB, BUDGET + THREADS * MIB);
}

static void test_work_past_the_whole_budget_is_served_alone(void **state)
{
    struct job jobs[3] = {0};

    (void)state;
    for (int i = 0; i < 3; i++) {
        jobs[i].bytes = 2 * BUDGET;
        start(&jobs[i]);
    }
    for (int i = 0; i < 3; i++)
        assert_int_equal(finish(&jobs[i]), 0);
    assert_in_range(most_allocated, 2 * BUDGET, 2 * BUDGET + BUDGET / 8 + 3 * MIB);
}

static void test_waiting_work_holds_nothing_and_small_work_passes_it(void **state)
{
    struct job large = {.bytes = 8 * MIB}, small = {.bytes = MIB / 2};

    (void)state;
    budget_overdraw(budget, 12 * MIB);
    start(&large);
    await_waiters(1);
    start(&small);
    assert_int_equal(finish(&small), 0);
    assert_int_equal(small.runs, 1);
    while (budget_used(budget) != 12 * MIB)
        clock_sleep_ms(1);
    budget_refund(budget, 12 * MIB);
    assert_int_equal(finish(&large), 0);
}

static void test_work_leaves_the_queue_when_it_is_abandoned_or_the_queue_stands_still(void **state)
{
    struct job first = {.bytes = 4 * MIB}, second = {.bytes = 4 * MIB};

    (void)state;
    budget_overdraw(budget, BUDGET);
    start(&first);
    start(&second);
    await_waiters(2);
    first.gone = true;
    assert_int_equal(finish(&first), -1);
    assert_non_null(strstr(first.err.message, "nobody waits"));
    clock_shift_ms(60000);
    assert_int_equal(finish(&second), -1);
    assert_int_equal(second.err.code, CODE_BUSY);
    budget_refund(budget, BUDGET);
}

static void test_work_that_insists_is_served_though_no_room_comes(void **state)
{
    struct job job = {.account.insists = true, .bytes = 4 * MIB};

    (void)state;
    budget_overdraw(budget, 2 * BUDGET);
    start(&job);
    await_waiters(1);
    clock_shift_ms(60000);
    assert_int_equal(finish(&job), 0);
    budget_refund(budget, 2 * BUDGET);
}

static void test_work_that_hurries_waits_for_no_other_overdraft(void **state)
{
    struct budget_turn slow = {.insists = true}, quick = {.insists = true, .hurries = true};
    size_t charged = 0;

    (void)state;
    budget_queue(budget, &slow, 2 * BUDGET);
    assert_int_equal(budget_await(budget, &slow, 0, &charged), BUDGET_GRANTED);
    budget_dequeue(budget, &slow);
    budget_queue(budget, &quick, MIB);
    clock_shift_ms(1000);
    assert_int_equal(budget_await(budget, &quick, 0, &charged), BUDGET_GRANTED);
    budget_dequeue(budget, &quick);
    budget_end_turn(budget, &quick);
    budget_end_turn(budget, &slow);
    budget_refund(budget, charged);
}

static void test_work_stops_waiting_once_its_value_is_in_the_cache(void **state)
{
    struct job waiter = {.bytes = 3 * MIB, .key = 1};
    struct cached *value = NULL;
    struct error err;

    (void)state;
    budget_overdraw(budget, BUDGET);
    start(&waiter);
    await_waiters(1);
    assert_ok(cache_get(cache, &(struct digest){{1}}, load, &waiter, &value, &err));
    assert_int_equal(finish(&waiter), 0);
    cached_release(value);
    budget_refund(budget, BUDGET);
}

static void test_one_loaders_refusal_fails_none_who_wait_for_its_value(void **state)
{
    struct job jobs[THREADS] = {0};

    (void)state;
    budget_overdraw(budget, BUDGET - 2 * MIB);
    for (int i = 0; i < THREADS; i++) {
        jobs[i] = (struct job){.bytes = 6 * MIB, .key = 2};
        start(&jobs[i]);
    }
    await_waiters(THREADS);
    budget_refund(budget, BUDGET - 2 * MIB);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(finish(&jobs[i]), 0);
}

static int list_names(void *out, struct error *err)
{
    json_t *list = json_array();

    for (int i = 0; i < 50000; i++)
        json_push(&list, json_string("model.layers.0.mlp.experts.0.weight"));
    return json_take(list, out, err);
}

static void test_what_a_run_leaves_stays_charged_until_its_account_ends(void **state)
{
    struct account account = {.budget = budget};
    json_t *list = NULL;
    struct error err;

    (void)state;
    assert_ok(account_run(&account, list_names, (void *)&list, &err));
    assert_in_range(budget_used(budget), 2 * MIB, 5 * MIB);
    json_decref(list);
    account_release(&account);
    assert_int_equal(budget_used(budget), 0);
}

static int open_budget(void **state)
{
    struct error err;

    (void)state;
    most_allocated = 0;
    return budget_new(BUDGET, &budget, &err) < 0 ? -1 : cache_new(budget, BUDGET / 4, &cache, &err);
}

static int close_budget(void **state)
{
    (void)state;
    cache_free(cache);
    budget_free(budget);
    return 0;
}

#define BUDGET_TEST(test) cmocka_unit_test_setup_teardown(test, open_budget, close_budget)

int main(void)
{
    const struct CMUnitTest tests[] = {
        BUDGET_TEST(test_work_that_does_not_fit_together_takes_turns),
        BUDGET_TEST(test_work_past_the_whole_budget_is_served_alone),
        BUDGET_TEST(test_waiting_work_holds_nothing_and_small_work_passes_it),
        BUDGET_TEST(test_work_leaves_the_queue_when_it_is_abandoned_or_the_queue_stands_still),
        BUDGET_TEST(test_work_that_insists_is_served_though_no_room_comes),
        BUDGET_TEST(test_work_that_hurries_waits_for_no_other_overdraft),
        BUDGET_TEST(test_work_stops_waiting_once_its_value_is_in_the_cache),
        BUDGET_TEST(test_one_loaders_refusal_fails_none_who_wait_for_its_value),
        BUDGET_TEST(test_what_a_run_leaves_stays_charged_until_its_account_ends),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
