#include "tests/unit/check.h"

#include "base/checked.h"
#include "server/units.h"

struct example {
    const char *text;
    uint64_t value;
};

static void test_sizes(void **state)
{
    static const struct example GOOD[] = {
        {"4096", 4096},          {"7B", 7},           {"64M", 64 << 20},       {"64mb", 64 << 20},
        {"500GiB", 500UL << 30}, {"1.5T", 3UL << 39}, {"8191P", 8191UL << 50},
    };
    static const char *const BAD[] = {"",    "M",   "-1",  "1.",    ".5G",
                                      "1 G", "1GG", "1e9", "8192P", "1iB"};
    uint64_t bytes = 0;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(GOOD); i++) {
        assert_true(units_parse_size(GOOD[i].text, &bytes));
        assert_int_equal(bytes, GOOD[i].value);
    }
    for (size_t i = 0; i < COUNT_OF(BAD); i++)
        if (units_parse_size(BAD[i], &bytes))
            check_fail("'%s' was taken for a size", BAD[i]);
}

static void test_durations(void **state)
{
    static const struct example GOOD[] = {
        {"250ms", 250}, {"90s", 90000}, {"1h30m", 5400000}, {"0.5h", 1800000}, {"7d", 604800000},
    };
    static const char *const BAD[] = {"", "24", "h", "1h30", "1w", "-1s", "99999999999999d"};
    int64_t ms = 0;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(GOOD); i++) {
        assert_true(units_parse_duration(GOOD[i].text, &ms));
        assert_int_equal(ms, GOOD[i].value);
    }
    for (size_t i = 0; i < COUNT_OF(BAD); i++)
        if (units_parse_duration(BAD[i], &ms))
            check_fail("'%s' was taken for a duration", BAD[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sizes),
        cmocka_unit_test(test_durations),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
