/* The small encodings: CRC arithmetic, UTF-32 and npy headers. */
#include "formats/mindspore/crc.h"
#include "formats/mindspore/utf32.h"
#include "formats/npy.h"
#include "tests/unit/formats/expect.h"
#include "tests/unit/formats/records.h"

static void test_sums_combine_at_every_cut(void **state)
{
    static const uint8_t ZEROS[300];
    struct buffer data = {0};
    uint64_t seed = 1;

    (void)state;
    assert_int_equal(crc_add(crc_add(0, "123456789", 9), NULL, 0), 0xcbf43926);
    put_random(&data, &seed, sizeof ZEROS);
    for (size_t cut = 0; cut <= data.size; cut++) {
        uint32_t first = crc_add(0, data.data, cut);
        uint32_t second = crc_add(0, data.data + cut, data.size - cut);

        assert_int_equal(crc_combine(first, second, data.size - cut),
                         crc_add(0, data.data, data.size));
        assert_int_equal(crc_add_zeros(first, cut), crc_add(first, ZEROS, cut));
    }
    buffer_release(&data);
}

static void test_a_huge_scalar_costs_no_time(void **state)
{
    struct tensor step = {"s", SCALAR, 8, DTYPE_U64, 0};
    struct crc_part part = {0};
    struct error err;
    uint32_t crc = 0;

    (void)state;
    /* The sum has a period of 2^32 - 1 bytes, which divides 2^64 - 1. */
    crc_part_add(&part, "\xff\xff\xff", 3);
    crc_part_add(&part, "\xff\xff\xff\xff\xff", 5);
    assert_ok(crc_of_safetensors(&step, &part, 1, &crc, &err));
    assert_int_equal(crc, crc_add(0, "s", 1));
    step.dtype = DTYPE_I64;
    assert_refused(crc_of_safetensors(&step, &part, 1, &crc, &err), ERROR_IMPOSSIBLE, "negative");
}

static void test_text_converts_both_ways(void **state)
{
    struct bytes narrow = LITERAL("a\0é中😀");
    struct bytes wide = LITERAL("a\0\0\0\0\0\0\0\xe9\0\0\0\x2d\x4e\0\0\0\xf6\1\0");
    struct buffer out = {0};
    struct error err;

    (void)state;
    assert_ok(utf32_to_utf8(&out, wide, &err));
    assert_true(bytes_equal(bytes_in(&out), narrow));
    buffer_clear(&out);
    assert_ok(utf32_to_utf8(&out, LITERAL("\0\xd8\0\0\0\0\x11\0\0\0\0\0\0\0\0\0"), &err));
    assert_true(bytes_equal(bytes_in(&out), LITERAL("\xef\xbf\xbd\xef\xbf\xbd")));
    buffer_release(&out);
}

static void expect_npy(struct tensor tensor, const char *dictionary)
{
    struct buffer out = {0};
    struct error err;

    assert_ok(npy_header(&out, &tensor, &err));
    assert_memory_equal(out.data, "\x93NUMPY\1\0", 8);
    assert_int_equal(out.data[8] + 256 * out.data[9], out.size - 10);
    assert_memory_equal(out.data + 10, dictionary, strlen(dictionary));
    assert_true(out.size % 64 == 0 && out.data[out.size - 1] == '\n');
    buffer_release(&out);
}

static void test_npy_headers_are_aligned_and_refuse_what_numpy_lacks(void **state)
{
    struct tensor half = {"w", SHAPE(2), 4, DTYPE_BF16, 0};
    struct buffer out = {0};
    struct error err;

    (void)state;
    expect_npy((struct tensor){"w", SHAPE(3), 6, DTYPE_F16, 0},
               "{'descr': '<f2', 'fortran_order': False, 'shape': (3,)}");
    expect_npy((struct tensor){"w", SCALAR, 12, DTYPE_STR, 0},
               "{'descr': '<U3', 'fortran_order': False, 'shape': ()}");
    assert_refused(npy_header(&out, &half, &err), ERROR_IMPOSSIBLE, "add dtype=f32");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sums_combine_at_every_cut),
        cmocka_unit_test(test_a_huge_scalar_costs_no_time),
        cmocka_unit_test(test_text_converts_both_ways),
        cmocka_unit_test(test_npy_headers_are_aligned_and_refuse_what_numpy_lacks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
