#include "formats/mindspore/ckpt.h"
#include "formats/mindspore/crc.h"
#include "tests/unit/formats/expect.h"
#include "tests/unit/formats/records.h"

static void expect_written(struct tensor tensor, struct bytes content, struct buffer *expected)
{
    struct buffer file = {0};
    struct error err;

    tensor.bytes = content.size;
    assert_ok(ckpt_check_tensor(&tensor, &err));
    assert_int_equal(ckpt_record_count(&tensor), 1);
    assert_ok(ckpt_record_header(&file, &tensor, 0, &err));
    put(&file, content);
    assert_true(bytes_equal(bytes_in(&file), bytes_in(expected)));
    buffer_release(&file);
    buffer_release(expected);
}

static void test_framing_equals_that_of_protobuf_c_as_lengths_grow(void **state)
{
    static const uint8_t ZEROS[17000];
    struct buffer expected = {0};

    (void)state;
    /* Each of the three nested lengths gains a byte near 2^7 and again near 2^14. */
    for (uint64_t size = 0; size < sizeof ZEROS; size = size == 200 ? 16300 : size + 1) {
        struct tensor tensor = {"名", SHAPE(1, size), 0, DTYPE_U8, 0};

        put_record(&expected, "名", "UInt8", tensor.shape, (struct bytes){ZEROS, size});
        expect_written(tensor, (struct bytes){ZEROS, size}, &expected);
    }
}

static void test_scalars_strings_and_marked_types_are_spelled_as_mindspore_does(void **state)
{
    struct buffer expected = {0};

    (void)state;
    put_record(&expected, "a", "Float16", SCALAR, LITERAL("xy"));
    expect_written((struct tensor){"a", SCALAR, 0, DTYPE_F16, 0}, LITERAL("xy"), &expected);
    put_record(&expected, "a", "Int4", SHAPE(1), LITERAL("x"));
    expect_written((struct tensor){"a", SHAPE(1), 0, DTYPE_I8, TENSOR_INT4}, LITERAL("x"),
                   &expected);
    put_record(&expected, "a", "str", SHAPE(0), LITERAL("x\0\0\0"));
    expect_written((struct tensor){"a", SCALAR, 0, DTYPE_STR, 0}, LITERAL("x\0\0\0"), &expected);
    put_record(&expected, "a", "str", SHAPE(0), LITERAL("\0\0\0\0"));
    expect_written((struct tensor){"a", SCALAR, 0, DTYPE_STR, 0}, LITERAL(""), &expected);
    put(&expected, LITERAL("records"));
    expect_written((struct tensor){"a", SHAPE(0), 0, DTYPE_F32, TENSOR_MAP}, LITERAL("records"),
                   &expected);
}

static void test_what_the_format_cannot_express_is_named(void **state)
{
    struct tensor scale = {"scale", SHAPE(2), 2, DTYPE_F8_E8M0, 0};
    struct tensor none = {"none", SHAPE(0), 0, DTYPE_F32, 0};
    struct error err;

    (void)state;
    assert_refused(ckpt_check_tensor(&scale, &err), ERROR_IMPOSSIBLE, "'scale' is F8_E8M0");
    assert_refused(ckpt_check_tensor(&none, &err), ERROR_IMPOSSIBLE, "'none' has the shape [0]");
}

static void test_records_hold_512_mib_with_the_rest_last(void **state)
{
    struct tensor tensor = {"w", SHAPE(1 << 29), 1 << 29, DTYPE_U8, 0};

    (void)state;
    assert_int_equal(ckpt_record_count(&tensor), 1);
    tensor.bytes = (1 << 30) + 3;
    assert_int_equal(ckpt_record_count(&tensor), 3);
    assert_int_equal(ckpt_record_span(&tensor, 1).size, 1 << 29);
    assert_int_equal(ckpt_record_span(&tensor, 2).offset, 1 << 30);
    assert_int_equal(ckpt_record_span(&tensor, 2).size, 3);
    tensor.dtype = DTYPE_STR;
    assert_int_equal(ckpt_record_span(&tensor, 0).size, tensor.bytes);
}

static int note_size(void *context, const struct tensor *tensor, struct error *err)
{
    (void)err;
    *(uint64_t *)context += tensor->bytes;
    return 0;
}

static void test_a_tensor_above_4_gib_is_written_and_read_back(void **state)
{
    static const uint8_t ZEROS[1 << 20];
    struct tensor tensor = {"w", SHAPE(4097, 1 << 18), 4097ULL << 20, DTYPE_F32, 0};
    struct parser_summary summary;
    struct parser *parser = NULL;
    struct buffer framing = {0};
    uint64_t size = 0;
    uint32_t crc = 0;
    struct error err;

    (void)state;
    assert_ok(parser_new(FILE_TYPE_CKPT, NO_KEY,
                         &(struct parser_sink){.context = &size, .end = note_size}, &parser, &err));
    for (uint64_t record = 0; record < ckpt_record_count(&tensor); record++) {
        uint64_t span = ckpt_record_span(&tensor, record).size;

        assert_ok(ckpt_record_header(&framing, &tensor, record, &err));
        assert_ok(parser_push(parser, bytes_in(&framing), &err));
        for (uint64_t sent = 0; sent < span; sent += sizeof ZEROS)
            assert_ok(parser_push(parser, (struct bytes){ZEROS, sizeof ZEROS}, &err));
        crc = crc_add_zeros(crc_add(crc, framing.data, framing.size), span);
        buffer_clear(&framing);
    }
    put_trailer(&framing, crc);
    assert_ok(parser_push(parser, bytes_in(&framing), &err));
    assert_ok(parser_finish(parser, &summary, &err));
    assert_int_equal(size, tensor.bytes);
    assert_int_equal(summary.crc, CRC_GOOD);
    parser_free(parser);
    buffer_release(&framing);
}

static void test_the_trailer_is_big_endian(void **state)
{
    uint8_t trailer[CKPT_TRAILER_SIZE];

    (void)state;
    ckpt_trailer(0x01020304, trailer);
    assert_memory_equal(trailer, "crc_num\0\0\0\0\0\0\1\2\3\4", sizeof trailer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_framing_equals_that_of_protobuf_c_as_lengths_grow),
        cmocka_unit_test(test_scalars_strings_and_marked_types_are_spelled_as_mindspore_does),
        cmocka_unit_test(test_what_the_format_cannot_express_is_named),
        cmocka_unit_test(test_records_hold_512_mib_with_the_rest_last),
        cmocka_unit_test(test_a_tensor_above_4_gib_is_written_and_read_back),
        cmocka_unit_test(test_the_trailer_is_big_endian),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
