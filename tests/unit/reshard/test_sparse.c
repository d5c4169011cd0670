#include "tests/unit/check.h"

#include "base/checked.h"
#include "base/endian.h"
#include "reshard/sparse.h"

enum { MOST_BYTES = 12 << 10, GAP_SIZE = 8 };

/* The scan starts far into the tensor, so that the first gap needs all its bytes. */
static void check_scan(unsigned width, uint64_t *seed)
{
    static uint8_t before[MOST_BYTES], now[MOST_BYTES];
    static uint8_t records[MOST_BYTES * (1 + GAP_SIZE) + SPARSE_SLACK];
    const uint64_t start = UINT64_C(1) << 40;
    size_t size = check_random_below(seed, MOST_BYTES / width + 1) * width, written = 0;
    uint64_t rarity = 1 + check_random_below(seed, 60), index = 0;
    uint64_t longest = check_random_below(seed, 2) ? 200 : MOST_BYTES;
    struct sparse_scan scan = {.element_size = width, .gap_size = GAP_SIZE};

    for (size_t i = 0; i < size; i++) {
        before[i] = (uint8_t)check_random(seed);
        now[i] = (uint8_t)(before[i] ^ (check_random_below(seed, rarity) ? 0 : 1u << i % 8));
    }
    for (size_t at = 0, step; at < size; at += step) {
        step = min_u64(size - at, (1 + check_random_below(seed, longest)) * width);
        written += sparse_scan(&scan, start + at, before + at, now + at, step, records + written);
    }
    assert_int_equal(written, scan.count * (GAP_SIZE + width));
    assert_int_equal(sparse_width(scan.gap_bits), scan.count ? 8 : 1);
    for (const uint8_t *record = records; record < records + written; record += GAP_SIZE + width) {
        index += endian_load_u64le(record);
        assert_in_range(index * width, start, start + size - 1);
        assert_memory_not_equal(before + (index * width - start), record + GAP_SIZE, width);
        memcpy(before + (index * width - start), record + GAP_SIZE, width);
    }
    assert_memory_equal(before, now, size);
}

static void test_the_records_are_exactly_the_elements_that_differ(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (unsigned round = 0; round < 600; round++)
        check_scan(1u << round % 4, &seed);
}

static void test_a_width_is_the_least_that_holds_the_number(void **state)
{
    (void)state;
    for (unsigned width = 1; width < 8; width *= 2) {
        assert_int_equal(sparse_width((UINT64_C(1) << 8 * width) - 1), width);
        assert_int_equal(sparse_width(UINT64_C(1) << 8 * width), 2 * width);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_records_are_exactly_the_elements_that_differ),
        cmocka_unit_test(test_a_width_is_the_least_that_holds_the_number),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
