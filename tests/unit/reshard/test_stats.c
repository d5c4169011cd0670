/* The vector kernels against their portable twin. The service tests hold both against NumPy. */
#include "tests/unit/check.h"

#include <float.h>
#include <math.h>

#include "base/checked.h"
#include "reshard/stats_kernels.h"

static void assert_twins_agree(enum dtype dtype, const uint8_t *data, size_t size)
{
    struct stats fast = {0}, plain = {0};

    stats_add(&fast, dtype, data, size);
    stats_add_portable(&plain, dtype, data, size);
    assert_int_equal(fast.nan, plain.nan);
    assert_int_equal(fast.inf, plain.inf);
    assert_true(stats_max_abs(&fast) == stats_max_abs(&plain));
    assert_true(fabsl(fast.squares - plain.squares) <= plain.squares * 5e-7L);
}

static void test_every_bit_pattern_of_the_small_types_counts_alike(void **state)
{
    static const enum dtype types[] = {DTYPE_F16,     DTYPE_BF16,        DTYPE_F8_E4M3,
                                       DTYPE_F8_E5M2, DTYPE_F8_E4M3FNUZ, DTYPE_F8_E5M2FNUZ};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        size_t width = dtype_bits(types[i]) / 8;

        for (unsigned code = 0; code < 1u << 8 * width; code++) {
            uint8_t block[STATS_BLOCK] = {0}, *place = block + code * 7 * width % STATS_BLOCK;
            struct stats fast = {0}, plain = {0};

            for (size_t byte = 0; byte < width; byte++)
                place[byte] = (uint8_t)(code >> 8 * byte);
            stats_add(&fast, types[i], block, sizeof block);
            stats_add_portable(&plain, types[i], place, width);
            assert_true(fast.nan == plain.nan && fast.inf == plain.inf &&
                        fast.max_abs == plain.max_abs && fast.squares == plain.squares);
        }
    }
}

static void test_random_bytes_count_alike_at_any_length_and_alignment(void **state)
{
    static uint8_t data[3 * STATS_BLOCK + 8 * STATS_UNIT];
    uint64_t seed = 14;

    (void)state;
    for (size_t round = 0; round < 64; round++) {
        /* The masks give every range, narrow ranges, and many NaNs and infinities. */
        uint8_t keep = (uint8_t[]){0xff, 0xbf, 0x83, 0x80}[round % 4], set = round & 4 ? 0x7c : 0;

        for (size_t i = 0; i < sizeof data; i++) {
            seed = seed * 6364136223846793005u + 1442695040888963407u;
            data[i] = (uint8_t)((seed >> 56 & keep) | (round & 8 ? set : set / 2));
        }
        for (enum dtype dtype = DTYPE_F16; dtype < DTYPE_STR; dtype++)
            assert_twins_agree(dtype, data + round % 5, 3 * STATS_BLOCK + round % 7 * STATS_UNIT);
    }
}

static void test_a_norm_neither_overflows_nor_vanishes(void **state)
{
    static const double values[] = {DBL_MAX / 64, 1e200, 1, 1e-200, DBL_TRUE_MIN};
    double data[1024];

    (void)state;
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        struct stats stats = {0};

        for (size_t j = 0; j < COUNT_OF(data); j++)
            data[j] = -values[i];
        stats_add(&stats, DTYPE_F64, (const uint8_t *)data, sizeof data);
        assert_true(stats_max_abs(&stats) == values[i]);
        assert_true(fabs(stats_norm(&stats) / values[i] - 32) < 1e-12);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_bit_pattern_of_the_small_types_counts_alike),
        cmocka_unit_test(test_random_bytes_count_alike_at_any_length_and_alignment),
        cmocka_unit_test(test_a_norm_neither_overflows_nor_vanishes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
