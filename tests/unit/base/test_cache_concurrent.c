#include <pthread.h>

#include "base/budget.h"
#include "base/cache.h"
#include "base/clock.h"
#include "base/keyed_lock.h"
#include "base/mem.h"
#include "tests/unit/check.h"

enum { THREADS = 16, WEIGHT = 1 << 20, LIMIT = 5 * WEIGHT / 2, BUDGET = 4 * WEIGHT };

static struct budget *budget;
static struct cache *cache;
static atomic_int alive;

struct value {
    struct cached cached;
    struct cached *inner;
};

struct loader {
    struct digest key;
    size_t bytes; /* 0 for WEIGHT. */
    bool fails;
    struct loader *inner; /* Of a value that this one holds. */
    atomic_int arrived, loads, failures;
    int awaited; /* A load lasts until this many callers have come. */
};

static void *fetch(void *context);

static void destroy(struct cached *cached)
{
    struct value *value = CACHED_OWNER(cached, struct value, cached);

    cached_release(value->inner);
    free(value);
    alive--;
}

static int load(void *context, struct cached **out, struct error *err)
{
    struct loader *loader = context;
    struct value *value;

    loader->loads++;
    while (loader->arrived < loader->awaited)
        clock_sleep_ms(1);
    if (loader->fails)
        return error_set(err, ERROR_IO, "the disk is away");
    value = mem_alloc(1, sizeof *value, err);
    if (!value)
        return -1;
    alive++;
    cached_init(&value->cached, destroy);
    value->cached.bytes = loader->bytes ? loader->bytes : WEIGHT;
    value->inner = loader->inner ? fetch(loader->inner) : NULL;
    *out = &value->cached;
    return 0;
}

static void *fetch(void *context)
{
    struct loader *loader = context;
    struct cached *value = NULL;
    struct error err = {0};

    loader->arrived++;
    if (cache_get(cache, &loader->key, load, loader, &value, &err) < 0)
        loader->failures += strcmp(err.message, "the disk is away") == 0;
    return value;
}

static void run_threads(void *(*body)(void *), void *context, void *results[THREADS])
{
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, body, context), 0);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], &results[i]), 0);
}

static void test_a_stampede_loads_once(void **state)
{
    struct loader loader = {.awaited = THREADS};
    void *values[THREADS];

    (void)state;
    run_threads(fetch, &loader, values);
    assert_int_equal(loader.loads, 1);
    assert_non_null(values[0]);
    for (int i = 0; i < THREADS; i++) {
        assert_ptr_equal(values[i], values[0]);
        cached_release(values[i]);
    }
}

static void test_a_failure_reaches_every_caller_and_is_forgotten(void **state)
{
    struct loader loader = {.awaited = THREADS, .fails = true};
    void *values[THREADS];

    (void)state;
    run_threads(fetch, &loader, values);
    assert_int_equal(loader.failures, THREADS);
    loader.fails = false;
    values[0] = fetch(&loader);
    assert_non_null(values[0]);
    cached_release(values[0]);
}

static void test_the_least_recently_used_value_goes(void **state)
{
    struct loader loaders[3] = {{.key = {{1}}}, {.key = {{2}}}, {.key = {{3}}}};
    static const int order[] = {1, 0, 1, 2, 1, 0};

    (void)state;
    for (size_t i = 0; i < sizeof order / sizeof *order; i++)
        cached_release(fetch(&loaders[order[i]]));
    assert_int_equal(loaders[0].loads, 2);
    assert_int_equal(loaders[1].loads, 1);
    assert_int_equal(budget_used(budget), 2 * WEIGHT);
}

static void test_a_value_past_the_limit_stays_with_what_it_holds_until_the_next(void **state)
{
    struct loader inner = {.key = {{1}}}, next = {.key = {{3}}};
    struct loader outer = {.key = {{2}}, .bytes = 2 * (size_t)BUDGET, .inner = &inner};

    (void)state;
    for (int i = 0; i < 2; i++) {
        cached_release(fetch(&outer));
        cached_release(fetch(&inner));
    }
    assert_int_equal(outer.loads + inner.loads, 2);
    assert_int_equal(budget_used(budget), outer.bytes + WEIGHT);
    cached_release(fetch(&next));
    assert_int_equal(budget_used(budget), 2 * WEIGHT);
}

static void *release_soon(void *value)
{
    clock_sleep_ms(20);
    cached_release(value);
    return NULL;
}

static void test_values_give_way_to_a_request_once_nobody_holds_them(void **state)
{
    struct loader inner = {.key = {{1}}}, outer = {.key = {{2}}, .inner = &inner};
    struct cached *held = fetch(&outer);
    struct error err;
    pthread_t thread;

    (void)state;
    assert_int_equal(budget_charge(budget, BUDGET, 0, &err), -1);
    assert_int_equal(pthread_create(&thread, NULL, release_soon, held), 0);
    assert_int_equal(budget_charge(budget, BUDGET, 60000, &err), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(alive, 0);
    budget_refund(budget, BUDGET);
}

struct counter {
    struct keyed_lock *lock;
    int count;
};

static void *count_slowly(void *context)
{
    struct counter *counter = context;
    struct keyed_hold hold;
    int before;

    keyed_lock_acquire(counter->lock, "7", 1, &hold);
    before = counter->count;
    clock_sleep_ms(1);
    counter->count = before + 1;
    keyed_lock_release(counter->lock, &hold);
    return NULL;
}

static void test_a_keyed_lock_excludes_only_holders_of_the_same_key(void **state)
{
    struct counter counter = {0};
    struct keyed_hold other;
    void *results[THREADS];
    struct error err;

    (void)state;
    assert_int_equal(keyed_lock_new(&counter.lock, &err), 0);
    keyed_lock_acquire(counter.lock, "78", 2, &other);
    run_threads(count_slowly, &counter, results);
    keyed_lock_release(counter.lock, &other);
    assert_int_equal(counter.count, THREADS);
    keyed_lock_free(counter.lock);
}

static int open_cache(void **state)
{
    struct error err;

    (void)state;
    return budget_new(BUDGET, &budget, &err) < 0 ? -1 : cache_new(budget, LIMIT, &cache, &err);
}

static int close_cache(void **state)
{
    (void)state;
    cache_free(cache);
    budget_free(budget);
    return alive;
}

#define CACHE_TEST(test) cmocka_unit_test_setup_teardown(test, open_cache, close_cache)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(test_a_stampede_loads_once),
        CACHE_TEST(test_a_failure_reaches_every_caller_and_is_forgotten),
        CACHE_TEST(test_the_least_recently_used_value_goes),
        CACHE_TEST(test_a_value_past_the_limit_stays_with_what_it_holds_until_the_next),
        CACHE_TEST(test_values_give_way_to_a_request_once_nobody_holds_them),
        cmocka_unit_test(test_a_keyed_lock_excludes_only_holders_of_the_same_key),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
