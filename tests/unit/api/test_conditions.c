#include "tests/unit/check.h"

#include <inttypes.h>
#include <stdio.h>

#include "api/http/conditions.h"
#include "base/checked.h"

enum { SIZE = 100 };

struct example {
    struct conditions headers;
    struct verdict expected;
};

static void check_examples(const struct example *examples, size_t count, const char *etag,
                           bool moving)
{
    for (size_t i = 0; i < count; i++) {
        struct verdict want = examples[i].expected;
        struct verdict got = conditions_judge(&examples[i].headers, etag, SIZE, moving);

        if (want.outcome != OUTCOME_PART)
            want.length = SIZE;
        if (got.outcome != want.outcome || got.start != want.start || got.length != want.length)
            check_fail("example %zu gave outcome %d, %" PRIu64 "+%" PRIu64, i, got.outcome,
                       got.start, got.length);
    }
}

static void test_each_form_of_range(void **state)
{
    static const struct example EXAMPLES[] = {
        {{.range = "bytes=0-0"}, {OUTCOME_PART, 0, 1}},
        {{.range = "Bytes= 7-9 "}, {OUTCOME_PART, 7, 3}},
        {{.range = "bytes=99-"}, {OUTCOME_PART, 99, 1}},
        {{.range = "bytes=90-100"}, {OUTCOME_PART, 90, 10}},
        {{.range = "bytes=1-18446744073709551615"}, {OUTCOME_PART, 1, 99}},
        {{.range = "bytes=1-99999999999999999999999"}, {OUTCOME_PART, 1, 99}},
        {{.range = "bytes=-5"}, {OUTCOME_PART, 95, 5}},
        {{.range = "bytes=-500"}, {OUTCOME_PART, 0, 100}},
        {{.range = "bytes=100-"}, {.outcome = OUTCOME_UNSATISFIABLE}},
        {{.range = "bytes=18446744073709551617-"}, {.outcome = OUTCOME_UNSATISFIABLE}},
        {{.range = "bytes=-0"}, {.outcome = OUTCOME_UNSATISFIABLE}},
        {{.range = "bytes=9-3"}, {.outcome = OUTCOME_UNSATISFIABLE}},
        {{.range = "bytes=-"}, {.outcome = OUTCOME_UNSATISFIABLE}},
        {{.range = "bytes="}, {.outcome = OUTCOME_UNSATISFIABLE}},
        {{.range = "bytes=1-2x"}, {.outcome = OUTCOME_UNSATISFIABLE}},
        {{.range = "bytes=0-1,5-6"}, {.outcome = OUTCOME_WHOLE}},
        {{.range = "rows=0-1"}, {.outcome = OUTCOME_WHOLE}},
    };

    (void)state;
    check_examples(EXAMPLES, COUNT_OF(EXAMPLES), "abc", false);
}

static void test_conditions_come_before_the_range(void **state)
{
    static const struct example EXAMPLES[] = {
        {{.if_match = "\"x\", \"abc\""}, {.outcome = OUTCOME_WHOLE}},
        {{.if_match = "*"}, {.outcome = OUTCOME_WHOLE}},
        {{.if_match = "\"ab\""}, {.outcome = OUTCOME_PRECONDITION_FAILED}},
        {{.if_match = "W/\"abc\""}, {.outcome = OUTCOME_PRECONDITION_FAILED}},
        {{.if_match = ""}, {.outcome = OUTCOME_PRECONDITION_FAILED}},
        {{.if_match = "\"x\"", .if_none_match = "*"}, {.outcome = OUTCOME_PRECONDITION_FAILED}},
        {{.if_none_match = "W/\"abc\""}, {.outcome = OUTCOME_NOT_MODIFIED}},
        {{.if_none_match = "*", .range = "bytes=500-"}, {.outcome = OUTCOME_NOT_MODIFIED}},
        {{.if_none_match = "\"abcd\""}, {.outcome = OUTCOME_WHOLE}},
        {{.range = "bytes=5-", .if_range = "\"abc\""}, {OUTCOME_PART, 5, 95}},
        {{.range = "bytes=5-", .if_range = "abc"}, {OUTCOME_PART, 5, 95}},
        {{.range = "bytes=5-", .if_range = "W/\"abc\""}, {.outcome = OUTCOME_WHOLE}},
        {{.range = "bytes=500-", .if_range = "\"x\""}, {.outcome = OUTCOME_WHOLE}},
        {{.range = "bytes=5-", .if_range = "Tue, 01 Jan 2030 00:00:00 GMT"},
         {.outcome = OUTCOME_WHOLE}},
    };

    (void)state;
    check_examples(EXAMPLES, COUNT_OF(EXAMPLES), "abc", false);
}

static void test_a_moving_name_needs_an_etag_to_continue(void **state)
{
    static const struct example EXAMPLES[] = {
        {{.range = "bytes=0-9"}, {OUTCOME_PART, 0, 10}},
        {{.range = "bytes=1-"}, {.outcome = OUTCOME_UNPINNED}},
        {{.range = "bytes=-5"}, {.outcome = OUTCOME_UNPINNED}},
        {{.range = "bytes=100-"}, {.outcome = OUTCOME_UNPINNED}},
        {{.range = "bytes=1-", .if_match = "*"}, {.outcome = OUTCOME_UNPINNED}},
        {{.range = "bytes=1-", .if_none_match = "\"x\""}, {.outcome = OUTCOME_UNPINNED}},
        {{.range = "bytes=1-", .if_match = "\"abc\""}, {OUTCOME_PART, 1, 99}},
        {{.range = "bytes=1-", .if_range = "\"abc\""}, {OUTCOME_PART, 1, 99}},
    };

    (void)state;
    check_examples(EXAMPLES, COUNT_OF(EXAMPLES), "abc", true);
}

static void test_bytes_with_no_etag_have_no_ranges(void **state)
{
    static const struct example EXAMPLES[] = {
        {{.range = "bytes=5-"}, {.outcome = OUTCOME_WHOLE}},
        {{.if_match = "\"\""}, {.outcome = OUTCOME_PRECONDITION_FAILED}},
        {{.if_none_match = "\"\""}, {.outcome = OUTCOME_WHOLE}},
    };

    (void)state;
    check_examples(EXAMPLES, COUNT_OF(EXAMPLES), NULL, false);
}

static void test_a_part_lies_inside_a_file_of_any_size(void **state)
{
    uint64_t seed = 1;
    char range[64];

    (void)state;
    for (int i = 0; i < 20000; i++) {
        uint64_t size = check_random(&seed) >> (1 + check_random_below(&seed, 63));
        uint64_t first = check_random(&seed) >> check_random_below(&seed, 64);
        uint64_t last = check_random(&seed) >> check_random_below(&seed, 64);

        snprintf(range, sizeof range, "bytes=%" PRIu64 "-%" PRIu64, first, last);
        struct verdict got =
            conditions_judge(&(struct conditions){.range = range}, "e", size, false);

        if (first > last || first >= size) {
            assert_int_equal(got.outcome, OUTCOME_UNSATISFIABLE);
            continue;
        }
        assert_int_equal(got.outcome, OUTCOME_PART);
        assert_int_equal(got.start, first);
        assert_int_equal(got.start + got.length - 1, min_u64(last, size - 1));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_form_of_range),
        cmocka_unit_test(test_conditions_come_before_the_range),
        cmocka_unit_test(test_a_moving_name_needs_an_etag_to_continue),
        cmocka_unit_test(test_bytes_with_no_etag_have_no_ranges),
        cmocka_unit_test(test_a_part_lies_inside_a_file_of_any_size),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
