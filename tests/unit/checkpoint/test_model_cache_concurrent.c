#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "checkpoint/model/build.h"
#include "checkpoint/model/cache.h"
#include "layouts/layout.h"
#include "tests/unit/check.h"

enum { THREADS = 16, WEIGHT = 8 << 20 };

struct loader {
    struct model_cache *cache;
    struct digest identity;
    bool fails;
    atomic_int arrived, loads, failures;
    int awaited; /* A load lasts until this many callers have come. */
    int turns;
};

static int load(void *context, const struct model **out, struct error *err)
{
    struct loader *loader = context;
    struct model_order order = {loader->identity, false};
    struct model_findings findings;
    struct model_builder builder = {0};
    int rc = -1;

    loader->loads++;
    while (loader->arrived < loader->awaited)
        clock_sleep_ms(1);
    if (loader->fails)
        return error_set(err, ERROR_IO, "the disk is away");
    if (arena_alloc(&builder.kept, 1, WEIGHT, err) &&
        layout_new_replicated(&builder.layout, err) == 0 &&
        model_builder_fit(&builder, 1, err) == 0)
        rc = model_build(&builder, &order, out, &findings, err);
    model_builder_release(&builder);
    return rc;
}

static void *fetch(void *context)
{
    struct loader *loader = context;
    const struct model *model = NULL;
    struct error err = {0};

    loader->arrived++;
    if (model_cache_get(loader->cache, &loader->identity, load, loader, &model, &err) < 0)
        loader->failures += strcmp(err.message, "the disk is away") == 0;
    return (void *)model;
}

static void run_threads(void *(*body)(void *), struct loader *loader, void *results[THREADS])
{
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, body, loader), 0);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], &results[i]), 0);
}

static void test_a_stampede_loads_once(void **state)
{
    struct loader loader = {.cache = *state, .awaited = THREADS};
    void *models[THREADS];

    run_threads(fetch, &loader, models);
    assert_int_equal(loader.loads, 1);
    assert_non_null(models[0]);
    for (int i = 0; i < THREADS; i++) {
        assert_ptr_equal(models[i], models[0]);
        model_close(models[i]);
    }
}

static void test_a_failure_reaches_every_caller_and_is_forgotten(void **state)
{
    struct loader loader = {.cache = *state, .awaited = THREADS, .fails = true};
    void *models[THREADS];

    run_threads(fetch, &loader, models);
    assert_int_equal(loader.failures, THREADS);
    loader.fails = false;
    models[0] = fetch(&loader);
    assert_non_null(models[0]);
    model_close(models[0]);
}

static void test_the_least_recently_used_model_goes_but_outlives_its_readers(void **state)
{
    struct loader loaders[3] = {
        {.cache = *state, .identity = {{1}}},
        {.cache = *state, .identity = {{2}}},
        {.cache = *state, .identity = {{3}}},
    };
    static const int order[] = {1, 0, 1, 2, 1, 0};
    const struct model *held = fetch(&loaders[0]);

    for (size_t i = 0; i < sizeof order / sizeof *order; i++)
        model_close(fetch(&loaders[order[i]]));
    assert_int_equal(loaders[0].loads, 2);
    assert_int_equal(loaders[1].loads, 1);
    assert_true(digest_equal(&held->identity, &loaders[0].identity));
    model_close(held);
}

static void *take_turn(void *context)
{
    struct loader *loader = context;
    struct model_turn turn;
    int before;

    model_cache_begin_turn(loader->cache, 7, &turn);
    before = loader->turns;
    clock_sleep_ms(1);
    loader->turns = before + 1;
    model_cache_end_turn(loader->cache, &turn);
    return NULL;
}

static void test_turns_exclude_each_other_only_within_a_version(void **state)
{
    struct loader loader = {.cache = *state};
    struct model_turn other;
    void *results[THREADS];

    model_cache_begin_turn(loader.cache, 8, &other);
    run_threads(take_turn, &loader, results);
    model_cache_end_turn(loader.cache, &other);
    assert_int_equal(loader.turns, THREADS);
}

/* It has room for two models. */
static int open_cache(void **state)
{
    struct error err;

    return model_cache_new(5 * WEIGHT / 2, (struct model_cache **)state, &err);
}

static int close_cache(void **state)
{
    model_cache_free(*state);
    return 0;
}

#define CACHE_TEST(test) cmocka_unit_test_setup_teardown(test, open_cache, close_cache)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(test_a_stampede_loads_once),
        CACHE_TEST(test_a_failure_reaches_every_caller_and_is_forgotten),
        CACHE_TEST(test_the_least_recently_used_model_goes_but_outlives_its_readers),
        CACHE_TEST(test_turns_exclude_each_other_only_within_a_version),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
