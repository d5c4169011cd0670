#include <stdio.h>

#include "base/checked.h"
#include "base/limits.h"
#include "formats/mindspore/crc.h"
#include "tests/unit/formats/expect.h"
#include "tests/unit/formats/oracle.h"
#include "tests/unit/formats/records.h"

static const struct {
    const char *type;
    enum dtype dtype;
    size_t width;
} TYPES[] = {
    {"Bool", DTYPE_BOOL, 1},
    {"Int8", DTYPE_I8, 1},
    {"UInt8", DTYPE_U8, 1},
    {"Uint8", DTYPE_U8, 1},
    {"Int4", DTYPE_I8, 1},
    {"Int16", DTYPE_I16, 2},
    {"UInt16", DTYPE_U16, 2},
    {"Float16", DTYPE_F16, 2},
    {"BFloat16", DTYPE_BF16, 2},
    {"Int32", DTYPE_I32, 4},
    {"UInt32", DTYPE_U32, 4},
    {"Float32", DTYPE_F32, 4},
    {"Int64", DTYPE_I64, 8},
    {"UInt64", DTYPE_U64, 8},
    {"Float64", DTYPE_F64, 8},
    {"Complex64", DTYPE_C64, 8},
    {"Complex128", DTYPE_C128, 16},
    {"Float8E4M3FN", DTYPE_F8_E4M3, 1},
    {"Float8E5M2", DTYPE_F8_E5M2, 1},
    {"HiFloat8", DTYPE_HIF8, 1},
};

/* Each of these uses up the file. */
static struct transcript parsed_from(struct buffer *file)
{
    struct transcript parsed = expect_parsed(FILE_TYPE_CKPT, NO_KEY, bytes_in(file));

    assert_int_equal(sniff(bytes_in(file)), FILE_TYPE_CKPT);
    assert_true(oracle_protobuf_agrees(&parsed));
    buffer_release(file);
    return parsed;
}

static void gives(struct buffer *file, const char *events)
{
    struct transcript parsed = parsed_from(file);

    expect_logged(&parsed, events);
    transcript_release(&parsed);
}

static void is_refused(struct buffer *file, enum error_kind kind, const char *words)
{
    expect_refused(FILE_TYPE_CKPT, NO_KEY, bytes_in(file), kind, words);
    buffer_release(file);
}

/* Writes a tensor as records cut at random bytes, some of them empty. */
static void put_random_tensor(struct buffer *file, const char *name, size_t type, uint64_t *seed,
                              struct buffer *content)
{
    uint64_t dims[3], size = TYPES[type].width;
    struct shape shape = {(uint32_t)check_random_below(seed, 4), dims};
    size_t at = 0;

    for (uint32_t i = 0; i < shape.ndim; i++)
        size *= dims[i] = check_random_below(seed, 4);
    put_random(content, seed, size);
    do {
        size_t part = min_u64(size - at, check_random_below(seed, 2 * size + 1));

        put_record(file, name, TYPES[type].type, shape,
                   (struct bytes){(const uint8_t *)buffer_text(content) + at, part});
        at += part;
    } while (at < size || check_random_below(seed, 8) == 0);
}

static void test_random_files_read_as_protobuf_c_reads_them_however_they_are_pushed(void **state)
{
    enum { COUNT = 4 };

    (void)state;
    for (uint64_t round = 0; round < 40; round++) {
        struct buffer file = {0}, contents[COUNT] = {0};
        struct transcript parsed;
        uint64_t seed = round;

        for (size_t i = 0; i < COUNT; i++) {
            char name[32];

            snprintf(name, sizeof name, "层.%zu", i);
            put_random_tensor(&file, name, (round + i) % COUNT_OF(TYPES), &seed, &contents[i]);
        }
        if (round % 2)
            put_trailer(&file, crc_add(0, file.data, file.size));
        parsed = parsed_from(&file);
        assert_int_equal(parsed.summary.crc, round % 2 ? CRC_GOOD : CRC_ABSENT);
        assert_int_equal(parsed.tensor_count, COUNT);
        for (size_t i = 0; i < COUNT; i++) {
            assert_int_equal(parsed.tensors[i].tensor.dtype,
                             TYPES[(round + i) % COUNT_OF(TYPES)].dtype);
            assert_true(bytes_equal(bytes_in(&parsed.tensors[i].content), bytes_in(&contents[i])));
            buffer_release(&contents[i]);
        }
        transcript_release(&parsed);
    }
}

static void test_edge_shapes_stay_distinct(void **state)
{
    struct buffer file = {0};

    (void)state;
    put_record(&file, "a", "Int8", SCALAR, LITERAL("x"));
    gives(&file, "tensor a I8 [] flags=0 bytes=1");
    put_record(&file, "a", "Int8", SHAPE(0), LITERAL("x"));
    gives(&file, "tensor a I8 [] flags=0 bytes=1");
    put_record(&file, "a", "Int8", SHAPE(1), LITERAL("x"));
    gives(&file, "tensor a I8 [1] flags=0 bytes=1");
    put_record(&file, "a", "Int8", SHAPE(0), LITERAL(""));
    gives(&file, "tensor a I8 [0] flags=0 bytes=0");
    put_record(&file, "a", "BFloat16", SHAPE(2, 0), LITERAL(""));
    gives(&file, "tensor a BF16 [2, 0] flags=0 bytes=0");
}

static void test_marked_types_get_their_flags(void **state)
{
    struct buffer file = {0};

    (void)state;
    put_record(&file, "q", "Int4", SHAPE(2), LITERAL("xy"));
    gives(&file, "tensor q I8 [2] flags=1 bytes=2");
    put_record(&file, "b", "BFloat16", SHAPE(2), LITERAL("12345678"));
    gives(&file, "tensor b BF16 [2] flags=2 bytes=8");
    put_record(&file, "b", "BFloat16", SHAPE(0), LITERAL("1234"));
    gives(&file, "tensor b BF16 [] flags=2 bytes=4");
    put_record(&file, "random_op", "random_op", SCALAR, LITERAL("state"));
    gives(&file, "tensor random_op U8 [33] flags=8 bytes=33");
}

static void test_a_string_lasts_until_another_name(void **state)
{
    struct buffer file = {0};

    (void)state;
    put_record(&file, "s", "str", SHAPE(0), LITERAL("a\0\0\0b\0"));
    put_record(&file, "s", "str", SHAPE(0), LITERAL("\0\0"));
    put_record(&file, "t", "str", SHAPE(0), LITERAL(""));
    gives(&file, "tensor s STR [] flags=0 bytes=8\ntensor t STR [] flags=0 bytes=0");
    put_record(&file, "s", "str", SHAPE(0), LITERAL("abc"));
    is_refused(&file, ERROR_BAD_FORMAT, "string 's' has 3 bytes");
}

static void test_packed_dims_and_unknown_fields_are_read(void **state)
{
    struct buffer file = {0};

    (void)state;
    put(&file, LITERAL("\x0a\x22\x0a\x01w\x20\x07\x12\x18\x0a\x02\x01\x02\x08\x01\x12\x04Int8"
                       "\x25name\x1a\x02xy\x2a\x01?\x22\x01!"));
    file.data[1] = (uint8_t)(file.size - 2);
    struct transcript parsed = expect_parsed(FILE_TYPE_CKPT, NO_KEY, bytes_in(&file));

    assert_true(oracle_protobuf_agrees(&parsed));
    expect_logged(&parsed, "tensor w I8 [1, 2, 1] flags=0 bytes=2");
    transcript_release(&parsed);
    buffer_release(&file);
}

static void test_a_name_that_returns_replaces_the_latest_of_that_name(void **state)
{
    static const size_t REPLACES[] = {PARSER_NO_TENSOR, PARSER_NO_TENSOR, 0, 1, 2};
    struct buffer file = {0};
    struct transcript parsed;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(REPLACES); i++)
        put_record(&file, i % 2 ? "b" : "a", "Int8", SCALAR, LITERAL("x"));
    parsed = parsed_from(&file);
    for (size_t i = 0; i < COUNT_OF(REPLACES); i++)
        assert_int_equal(parsed.tensors[i].replaces, REPLACES[i]);
    expect_logged(&parsed, "warning repeated_tensor: tensor 'a'");
    assert_null(strstr(buffer_text(&parsed.log), "tensor 'b'"));
    transcript_release(&parsed);
}

/* Two keys, with `rows` values of two F16 each. */
static void put_table(struct buffer *file, uint64_t rows, struct bytes statuses, size_t parts)
{
    struct record_part all[] = {
        {"int32", SHAPE(2), LITERAL("key1key2")},
        {"float16", SHAPE(rows, 2), {(const uint8_t *)"row1row2row3", 4 * rows}},
        {"Int32", SHAPE(2), statuses},
        {"int32", SHAPE(0), {0}},
    };

    put_map_record(file, "t", all, parts);
}

#define FULL LITERAL("\1\0\0\0\0\0\0\0")

static void test_a_hash_table_is_its_whole_records(void **state)
{
    struct buffer file = {0};
    struct transcript parsed;

    (void)state;
    put_table(&file, 2, FULL, 3);
    put_table(&file, 2, FULL, 3);
    parsed = parsed_from(&file);
    expect_logged(&parsed, "tensor t F16 [4, 2] flags=4 ");
    assert_true(bytes_equal(bytes_in(&parsed.tensors[0].content), bytes_in(&parsed.stream)));
    transcript_release(&parsed);

    for (size_t parts = 1; parts <= 3; parts++)
        put_table(&file, 2, FULL, parts);
    gives(&file, "tensor t F16 [2, 2] flags=4 ");
}

static void test_a_table_of_changes_is_incremental(void **state)
{
    struct buffer file = {0};

    (void)state;
    put_table(&file, 1, LITERAL("\1\0\0\0\2\0\0\0"), 3);
    gives(&file, "tensor t F16 [1, 2] flags=20 ");
    put_table(&file, 2, LITERAL("\1\0\0\0\1\0\0\0"), 3);
    gives(&file, "warning incremental: tensor 't'");
}

static void test_broken_hash_tables_are_refused(void **state)
{
    struct buffer file = {0};

    (void)state;
    put_table(&file, 2, FULL, 2);
    is_refused(&file, ERROR_BAD_FORMAT, "'t' lacks its values or its statuses");
    put_table(&file, 2, FULL, 4);
    is_refused(&file, ERROR_BAD_FORMAT, "is not made of keys, values and statuses");
    put_table(&file, 3, FULL, 3);
    is_refused(&file, ERROR_BAD_FORMAT, "do not agree");
    put_table(&file, 2, LITERAL("1234"), 3);
    is_refused(&file, ERROR_BAD_FORMAT, "has 4 bytes for a part of type Int32 and shape [2]");
}

static enum crc_state verdict(struct buffer *file)
{
    struct transcript parsed = parsed_from(file);
    enum crc_state crc = parsed.summary.crc;

    transcript_release(&parsed);
    return crc;
}

static void test_the_crc_may_or_may_not_cover_opaque_records(void **state)
{
    struct buffer file = {0}, plain = {0};

    (void)state;
    put_record(&plain, "a", "Int8", SCALAR, LITERAL("x"));
    put_record(&plain, "b", "Int8", SCALAR, LITERAL("y"));
    for (unsigned sum = 0; sum < 3; sum++) {
        put_record(&file, "a", "Int8", SCALAR, LITERAL("x"));
        put_table(&file, 2, FULL, 3);
        put_record(&file, "b", "Int8", SCALAR, LITERAL("y"));
        put_trailer(&file, sum == 0 ? crc_add(0, file.data, file.size)
                                    : crc_add(0, plain.data, plain.size + 1 - sum));
        assert_int_equal(verdict(&file), sum < 2 ? CRC_GOOD : CRC_MISMATCH);
    }
    put_trailer(&plain, crc_add(0, plain.data, plain.size));
    plain.data[plain.size - 10] = 1;
    assert_int_equal(verdict(&plain), CRC_MISMATCH);
    put_record(&file, "a", "UInt8", SHAPE(17), LITERAL("crc_num\0\0\0\0\0\0abcd"));
    assert_int_equal(verdict(&file), CRC_ABSENT);
}

static void test_a_file_cut_anywhere_inside_a_tensor_or_the_trailer_is_refused(void **state)
{
    struct buffer file = {0};
    size_t records_end;

    (void)state;
    put_record(&file, "w", "Int16", SHAPE(3), LITERAL("abcd"));
    expect_refused(FILE_TYPE_CKPT, NO_KEY, bytes_in(&file), ERROR_BAD_FORMAT,
                   "tensor 'w' is I16 [3]: expected 6 bytes, found 4");
    put_record(&file, "w", "Int16", SHAPE(3), LITERAL("ef"));
    records_end = file.size;
    put_trailer(&file, 0);
    for (size_t size = 1; size < file.size; size++) {
        if (size != records_end)
            expect_refused(FILE_TYPE_CKPT, NO_KEY, (struct bytes){file.data, size},
                           ERROR_BAD_FORMAT, "cut short");
    }
    put(&file, LITERAL("\n"));
    is_refused(&file, ERROR_BAD_FORMAT,
               "end at 59 bytes, after tensor 'w' and the CRC, but it has 60");
}

static void test_sizes_that_contradict_the_shape_are_refused(void **state)
{
    struct buffer file = {0};

    (void)state;
    put_record(&file, "w", "Int8", SHAPE(2), LITERAL("abc"));
    is_refused(&file, ERROR_BAD_FORMAT, "expected 2 bytes, found 3");
    put_record(&file, "w", "Int8", SHAPE(2), LITERAL("a"));
    put_record(&file, "v", "Int8", SHAPE(1), LITERAL("a"));
    is_refused(&file, ERROR_BAD_FORMAT, "'w' is I8 [2]: expected 2 bytes, found 1");
    put_record(&file, "w", "Int8", SHAPE(1), LITERAL("a"));
    put_record(&file, "w", "Int8", SHAPE(1), LITERAL("b"));
    is_refused(&file, ERROR_BAD_FORMAT, "saved twice");
    put_record(&file, "w", "Int8", SHAPE(2), LITERAL("a"));
    put_record(&file, "w", "UInt8", SHAPE(2), LITERAL("b"));
    is_refused(&file, ERROR_BAD_FORMAT, "differ in type or shape");
    put_record(&file, "w", "Int8", SHAPE(1ULL << 40, 1ULL << 40), LITERAL("a"));
    is_refused(&file, ERROR_BAD_FORMAT, "overflows");
    put_record(&file, "w", "Int8", SHAPE(UINT64_MAX, UINT64_MAX), LITERAL("a"));
    is_refused(&file, ERROR_BAD_FORMAT, "negative dimension");
    put_record(&file, "w", "Float128", SCALAR, LITERAL("a"));
    is_refused(&file, ERROR_BAD_FORMAT, "'w' has the type 'Float128'");
}

static void test_malformed_framing_is_refused(void **state)
{
    const struct {
        struct bytes file;
        const char *words;
    } cases[] = {
        {LITERAL("\x0a\x03\x0a\x01w"), "holds no tensor"},
        {LITERAL("\x0a\x03\x0a\x02w"), "no room for"},
        {LITERAL("\x0a\x02\x0a\x80"), "ends inside a field"},
        {LITERAL("\x0a\x02\x12\x00"), "not one name followed by one tensor"},
        {LITERAL("\x0a\x06\x0a\x01w\x0a\x01v"), "two names"},
        {LITERAL("\x0a\x05\x0a\x01w\x12\x00"), "no data field"},
        {LITERAL("\x0a\x07\x0a\x01w\x12\x02\x1a\x00"), "not a type followed by"},
        {LITERAL("\x0a\x0e\x0a\x01w\x12\x09\x12\x03str\x1a\x00\x08\x01"), "dimension after"},
        {LITERAL("\x0a\x05\x0a\x01w\x10\x00"), "a field that no tensor has"},
        {LITERAL("\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02"), "more than 64 bits"},
        {LITERAL("\x0a\x05\x0a\x01\xff\x12\x00"), "not UTF-8"},
        {LITERAL("\x0a\x05\x0a\x01\x00\x12\x00"), "holds a NUL"},
        {LITERAL("\x0a\x0c\x0a\x01w\x12\x07\x12\x03str\x1a\x00\xd8\x5e\x3a\x7f"), "cipher frames"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refused(FILE_TYPE_CKPT, NO_KEY, cases[i].file, ERROR_BAD_FORMAT, cases[i].words);
}

static void test_names_and_dimensions_stop_at_their_limits(void **state)
{
    char name[LIMIT_TENSOR_NAME + 2] = {0};
    uint64_t zeros[LIMIT_DIMS + 1] = {0};
    struct buffer file = {0};

    (void)state;
    memset(name, 'n', LIMIT_TENSOR_NAME);
    put_record(&file, name, "Int8", (struct shape){LIMIT_DIMS, zeros}, LITERAL(""));
    gives(&file, "nnn I8 [0, 0");
    put_record(&file, "w", "Int8", (struct shape){LIMIT_DIMS + 1, zeros}, LITERAL(""));
    is_refused(&file, ERROR_TOO_LARGE, "more dimensions than the limit");
    name[LIMIT_TENSOR_NAME] = 'n';
    put_record(&file, name, "Int8", SCALAR, LITERAL("x"));
    is_refused(&file, ERROR_TOO_LARGE, "a name of 4097 bytes");
    put(&file, LITERAL("\x0a\xff\xff\xff\x01\x22\xff\xff\x7f?"));
    is_refused(&file, ERROR_TOO_LARGE, "bytes of fields around its data");
}

static void test_a_failed_allocation_is_reported(void **state)
{
    struct buffer file = {0};

    (void)state;
    put_record(&file, "w", "Int8", SCALAR, LITERAL("x"));
    put_table(&file, 1, FULL, 3);
    put_record(&file, "w", "str", SCALAR, LITERAL("abcd"));
    expect_clean_without_memory(FILE_TYPE_CKPT, NO_KEY, bytes_in(&file));
    buffer_release(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_files_read_as_protobuf_c_reads_them_however_they_are_pushed),
        cmocka_unit_test(test_edge_shapes_stay_distinct),
        cmocka_unit_test(test_marked_types_get_their_flags),
        cmocka_unit_test(test_a_string_lasts_until_another_name),
        cmocka_unit_test(test_packed_dims_and_unknown_fields_are_read),
        cmocka_unit_test(test_a_name_that_returns_replaces_the_latest_of_that_name),
        cmocka_unit_test(test_a_hash_table_is_its_whole_records),
        cmocka_unit_test(test_a_table_of_changes_is_incremental),
        cmocka_unit_test(test_broken_hash_tables_are_refused),
        cmocka_unit_test(test_the_crc_may_or_may_not_cover_opaque_records),
        cmocka_unit_test(test_a_file_cut_anywhere_inside_a_tensor_or_the_trailer_is_refused),
        cmocka_unit_test(test_sizes_that_contradict_the_shape_are_refused),
        cmocka_unit_test(test_malformed_framing_is_refused),
        cmocka_unit_test(test_names_and_dimensions_stop_at_their_limits),
        cmocka_unit_test(test_a_failed_allocation_is_reported),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
