#include "tests/unit/check.h"

#include "base/budget.h"
#include "base/clock.h"
#include "base/fault.h"
#include "base/mem.h"
#include "base/pool.h"
#include "base/table.h"
#include "base/tensor.h"

static void test_arena_strings_stay_put_and_the_table_finds_them(void **state)
{
    enum { COUNT = 20000 };
    struct arena arena = {0};
    struct table table = {0};
    struct error err = {0};
    size_t value = 0;

    (void)state;
    for (int i = 0; i < COUNT; i++) {
        char *key = arena_format(&arena, &err, "%*d", i % 1000 == 0 ? 50000 : 0, i);

        assert_ok(key ? table_put_text(&table, key, (size_t)i, &err) : -1);
    }
    assert_ok(table_put_text(&table, "17", 1, &err));
    assert_int_equal(table.count, COUNT);
    assert_true(table_get_text(&table, "17", &value) && value == 1);
    assert_true(table_get_text(&table, "19999", &value) && value == 19999);
    assert_false(table_get_text(&table, "1000", NULL));
    table_release(&table);
    arena_release(&arena);
}

static void test_sizes_that_overflow_are_refused(void **state)
{
    struct arena arena = {0};
    struct error err = {0};
    uint64_t size = 0;

    (void)state;
    assert_null(arena_alloc(&arena, SIZE_MAX / 2, 4, &err));
    assert_null(mem_alloc(SIZE_MAX / 2, 4, &err));
    assert_false(
        shape_bytes((struct shape){2, (uint64_t[]){1U << 31, 1U << 31}}, DTYPE_F32, &size));
    assert_false(shape_elements((struct shape){3, (uint64_t[]){0, INT64_MAX, 2}}, &size));
    assert_false(shape_bytes((struct shape){1, (uint64_t[]){3}}, DTYPE_F4, &size));
    assert_true(shape_bytes((struct shape){2, (uint64_t[]){3, 4}}, DTYPE_F6_E2M3, &size));
    assert_int_equal(size, 9);
}

static void test_a_fault_strikes_once_or_lastingly(void **state)
{
    (void)state;
    for (int lasting = 0; lasting < 2; lasting++) {
        fault_arm(FAULT_IO, 2, lasting);
        assert_false(fault_hit(FAULT_ALLOC));
        assert_false(fault_hit(FAULT_IO));
        assert_true(fault_hit(FAULT_IO));
        assert_int_equal(fault_hit(FAULT_IO), lasting);
        assert_true(fault_disarm());
    }
    fault_arm(FAULT_IO, 1, false);
    assert_false(fault_disarm());
}

struct giving_back {
    struct pool_job job;
    struct budget *budget;
    void *buffer;
};

static void give_back(struct pool_job *job)
{
    struct giving_back *giving = (struct giving_back *)job;

    clock_sleep_ms(20);
    budget_return(giving->budget, giving->buffer, 3 << 12);
}

static void test_the_budget_refuses_or_waits_for_room(void **state)
{
    struct giving_back giving = {.job.run = give_back};
    struct error err = {0};
    struct pool *pool;

    (void)state;
    assert_ok(budget_new(4 << 12, &giving.budget, &err));
    assert_ok(pool_new(2, &pool, &err));
    giving.buffer = budget_take(giving.budget, 3 << 12, 0, &err);
    assert_non_null(giving.buffer);
    assert_refused(budget_charge(giving.budget, 2 << 12, 1, &err), ERROR_UNAVAILABLE, "again");
    assert_refused(budget_charge(giving.budget, 5 << 12, 1, &err), ERROR_TOO_LARGE, "budget");
    pool_submit(pool, &giving.job);
    assert_ok(budget_charge(giving.budget, 2 << 12, 60000, &err));
    assert_int_equal(budget_used(giving.budget), 2 << 12);
    budget_refund(giving.budget, 2 << 12);
    pool_free(pool);
    budget_free(giving.budget);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_arena_strings_stay_put_and_the_table_finds_them),
        cmocka_unit_test(test_sizes_that_overflow_are_refused),
        cmocka_unit_test(test_a_fault_strikes_once_or_lastingly),
        cmocka_unit_test(test_the_budget_refuses_or_waits_for_room),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
