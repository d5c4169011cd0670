#include "reshard/cast.h"

#include "base/checked.h"
#include "base/tensor.h"
#include "tests/unit/check.h"

static const enum dtype types[] = {DTYPE_F64, DTYPE_F32, DTYPE_F16, DTYPE_BF16};

static void test_edge_values_have_known_bits(void **state)
{
    static const struct {
        enum dtype from, to;
        uint64_t in, out;
    } cases[] = {
        {DTYPE_F32, DTYPE_BF16, 0x3f808000, 0x3f80}, /* Ties go to the even neighbour. */
        {DTYPE_F32, DTYPE_BF16, 0x3f818000, 0x3f82},
        {DTYPE_F32, DTYPE_BF16, 0x7f7fffff, 0x7f80},
        {DTYPE_F32, DTYPE_BF16, 0x7f800001, 0x7fc0}, /* Dropping bits would give infinity. */
        {DTYPE_F32, DTYPE_BF16, 0x00008001, 0x0001},
        {DTYPE_F32, DTYPE_F16, 0x477fefff, 0x7bff},
        {DTYPE_F32, DTYPE_F16, 0x477ff000, 0x7c00},
        {DTYPE_F32, DTYPE_F16, 0xb3000000, 0x8000}, /* Half of the least subnormal. */
        {DTYPE_F32, DTYPE_F16, 0x33000001, 0x0001},
        {DTYPE_F32, DTYPE_F16, 0x387fe000, 0x0400},
        {DTYPE_F32, DTYPE_F16, 0xffa56001, 0xff2b},
        {DTYPE_F16, DTYPE_F32, 0x0001, 0x33800000},
        {DTYPE_BF16, DTYPE_F32, 0xffa5, 0xffa50000},
        {DTYPE_F16, DTYPE_F64, 0xfc00, 0xfff0000000000000},
        {DTYPE_F64, DTYPE_F16, 0x3ff0020000001000, 0x3c00}, /* A tie only once it is an F32. */
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t out = 0;

        cast_choose_portable(cases[i].from, 0, cases[i].to)
            .run((const uint8_t *)&cases[i].in, (uint8_t *)&out, 1);
        assert_int_equal(out, cases[i].out);
    }
}

/* Every pattern of an element's top 16 bits, over low bits that lie on and around the ties. */
static void compare_kernels(enum dtype from, uint32_t flags, enum dtype to)
{
    enum { COUNT = 65536 + 5 };
    static const uint64_t lows[] = {0, 1, 0x1000, 0x3000, 0x7fff, 0x8000, 0x8001, 0xffff};
    static uint8_t in[8 * COUNT + 1], fast[8 * COUNT + 1], portable[8 * COUNT];
    struct cast chosen = cast_choose(from, flags, to),
                plain = cast_choose_portable(from, flags, to);
    uint64_t random = 1;

    assert_int_equal(chosen.run != NULL, from != to || flags);
    for (size_t low = 0; chosen.run && low <= COUNT_OF(lows); low++) {
        for (uint64_t i = 0; i < COUNT; i++) {
            uint64_t rest = low < COUNT_OF(lows) ? lows[low] << 32 : check_random(&random) >> 16;
            uint64_t element = (i << 48 | rest) >> (64 - 8 * chosen.in_size);

            memcpy(in + 1 + i * chosen.in_size, &element, chosen.in_size);
        }
        chosen.run(in + 1, fast + 1, COUNT);
        plain.run(in + 1, portable, COUNT);
        assert_memory_equal(fast + 1, portable, COUNT * chosen.out_size);
    }
}

static void test_vector_kernels_equal_the_portable_ones(void **state)
{
    (void)state;
    for (size_t to = 0; to < COUNT_OF(types); to++) {
        for (size_t from = 0; from < COUNT_OF(types); from++)
            compare_kernels(types[from], 0, types[to]);
        compare_kernels(DTYPE_BF16, TENSOR_WIDE_BF16, types[to]);
    }
}

static void test_wide_bf16_keeps_its_high_half_unrounded(void **state)
{
    const uint32_t wide[] = {0x3f80ffff, 0xffa50001};
    uint32_t single[2];
    uint16_t narrow[2];

    (void)state;
    cast_choose(DTYPE_BF16, TENSOR_WIDE_BF16, DTYPE_BF16)
        .run((const void *)wide, (void *)narrow, 2);
    cast_choose(DTYPE_BF16, TENSOR_WIDE_BF16, DTYPE_F32).run((const void *)wide, (void *)single, 2);
    assert_memory_equal(narrow, ((uint16_t[]){0x3f80, 0xffa5}), sizeof narrow);
    assert_memory_equal(single, ((uint32_t[]){0x3f800000, 0xffa50000}), sizeof single);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_edge_values_have_known_bits),
        cmocka_unit_test(test_vector_kernels_equal_the_portable_ones),
        cmocka_unit_test(test_wide_bf16_keeps_its_high_half_unrounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
