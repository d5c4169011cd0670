#include <stdio.h>

#include "base/checked.h"
#include "base/endian.h"
#include "base/json.h"
#include "formats/mindspore/crc.h"
#include "formats/safetensors/safetensors.h"
#include "tests/unit/formats/expect.h"
#include "tests/unit/formats/records.h"

#define ENTRY(name, dtype, shape, range)                                                           \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" range "]}"

/* Single quotes in the header stand for double ones. */
static struct buffer file_of(const char *header, struct bytes data)
{
    struct buffer file = {0};
    uint8_t length[8];

    endian_store_u64le(length, strlen(header));
    put(&file, (struct bytes){length, sizeof length});
    for (; *header; header++)
        put(&file, *header == '\'' ? LITERAL("\"") : (struct bytes){(const uint8_t *)header, 1});
    put(&file, data);
    return file;
}

static enum crc_state gives(const char *header, struct bytes data, const char *events)
{
    struct buffer file = file_of(header, data);
    struct transcript parsed = expect_parsed(FILE_TYPE_SAFETENSORS, NO_KEY, bytes_in(&file));
    enum crc_state crc = parsed.summary.crc;

    assert_int_equal(sniff(bytes_in(&file)), FILE_TYPE_SAFETENSORS);
    expect_logged(&parsed, events);
    transcript_release(&parsed);
    buffer_release(&file);
    return crc;
}

static void is_refused(const char *header, struct bytes data, enum error_kind kind,
                       const char *words)
{
    struct buffer file = file_of(header, data);

    expect_refused(FILE_TYPE_SAFETENSORS, NO_KEY, bytes_in(&file), kind, words);
    buffer_release(&file);
}

static void test_tensors_come_in_file_order_aligned_or_not(void **state)
{
    (void)state;
    gives(" {" ENTRY("f", "F32", "", "3,7") " ,\n" ENTRY("u", "U8", "3", "0,3") "} ",
          LITERAL("abcdefg"), "tensor u U8 [3] flags=0 bytes=3\ntensor f F32 [] ");
    gives("{" ENTRY("a", "U8", "1", "0,1") "," ENTRY("c", "F32", "2,0",
                                                     "0,0") "," ENTRY("b", "U8", "0", "0,0") "}",
          LITERAL("x"), "tensor b U8 [0] flags=0 bytes=0\ntensor c F32 [2, 0] ");
    gives("{" ENTRY("\\u00e9\\ud83d\\ude00", "F4", "2,3", "0,3") "}", LITERAL("abc"),
          "é😀 F4 [2, 3]");
}

static void test_metadata_is_passed_on_and_int4_marks_become_flags(void **state)
{
    (void)state;
    gives("{'__metadata__':null}", LITERAL(""), "");
    gives("{'__metadata__':{}}", LITERAL(""), "");
    gives(
        "{" ENTRY("q", "I8", "1", "0,1") ",'__metadata__':{'作者':'a\\nb','q':'Int4','r':'Int4'}}",
        LITERAL("x"), "metadata 作者=a\nb\nmetadata r=Int4\ntensor q I8 [1] flags=1");
}

static void test_each_fault_of_a_header_has_its_own_message(void **state)
{
    static const char *const CASES[][2] = {
        {"{" ENTRY("a", "U8", "4", "0,4") "," ENTRY("\\u0061", "U8", "4", "0,4") "}",
         "repeats the tensor name 'a'"},
        {"{" ENTRY("a", "U8", "3", "0,3") "," ENTRY("b", "U8", "2", "2,4") "}",
         "'a' and 'b' overlap"},
        {"{" ENTRY("a", "U8", "1", "0,1") "," ENTRY("b", "U8", "2", "2,4") "}",
         "gap before tensor 'b'"},
        {"{" ENTRY("a", "U8", "3", "1,4") "}", "gap before tensor 'a'"},
        {"{" ENTRY("a", "F32", "9", "0,4") "}", "needs 36 bytes, but its data_offsets span 4"},
        {"{" ENTRY("a", "U8", "4", "4,0") "}", "not a start and an end"},
        {"{" ENTRY("a", "U8", "-4", "0,4") "}", "negative or no integer"},
        {"{" ENTRY("a", "U8", "4.0", "0,4") "}", "negative or no integer"},
        {"{" ENTRY("a", "U8", "4294967296,4294967296", "0,0") "}", "overflows"},
        {"{" ENTRY("a", "U8", "18446744073709551620", "0,4") "}", "too big integer"},
        {"{" ENTRY("a", "F4", "7", "0,4") "}", "no whole number of bytes"},
        {"{" ENTRY("a", "STR", "", "0,4") "}", "tensor 'a': its dtype 'STR'"},
        {"{" ENTRY("a\\u0000", "U8", "4", "0,4") "}", "holds a NUL"},
        {"{" ENTRY("a", "U8", "5", "0,5") "}",
         "cut short in tensor 'a': expected 5 bytes, found 4"},
        {"{" ENTRY("a", "U8", "3", "0,3") "}", "end at 64 bytes, after tensor 'a', but it has 65"},
        {"{" ENTRY("a", "U8", "4", "0,4") ",}", "expected a name in quotes"},
        {"{" ENTRY("a", "U8", "4", "0,4") "}x", "only spaces may follow"},
        {"{" ENTRY("a", "U8", "4", "0,4"), "expected ',' or '}'"},
        {"{'a':{'dtype':'U8','dtype':'I8'}}", "duplicate object key"},
        {"{'a':{'dtype':'U8'}}", "has no shape"},
        {"{'a':7}", "has no dtype"},
        {"{'a'}", "expected ':'"},
        {"{'a':", "ends early"},
        {"{'__metadata__':{'k':1}}", "under 'k' is not a string"},
        {"{'__metadata__':{'k':'','k':''}}", "repeats the metadata key 'k'"},
        {"{'__metadata__':{},'__metadata__':{}}", "repeats the key"},
        {"{'__metadata__':[]}", "is not an object"},
        {"", "a header of 0 bytes"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        is_refused(CASES[i][0], LITERAL("abcd"), ERROR_BAD_FORMAT, CASES[i][1]);
    expect_refused(FILE_TYPE_SAFETENSORS, NO_KEY, LITERAL("\0\0\0\0\0\0\0\x10{}"), ERROR_BAD_FORMAT,
                   "declares a header of 1152921504606846976 bytes");
    expect_refused(FILE_TYPE_SAFETENSORS, NO_KEY, LITERAL("\0\0\0\x05\0\0\0\0{}"), ERROR_BAD_FORMAT,
                   "cut short in its header");
}

static void test_an_endless_shape_is_refused_without_being_built(void **state)
{
    struct buffer header = {0};

    (void)state;
    put(&header, LITERAL("{'a':{'dtype':'U8','shape':["));
    for (size_t i = 0; i < 40000; i++)
        put(&header, LITERAL("1,"));
    is_refused(buffer_text(&header), LITERAL(""), ERROR_TOO_LARGE, "tensor 'a': its entry");
    buffer_release(&header);
}

/* The tensors lie in the opposite of name order, and "s" is an integer scalar. */
static enum crc_state crc_verdict(const char *stated, struct bytes data)
{
    char header[256];

    snprintf(header, sizeof header,
             "{'__metadata__':{'crc_num':'%s'}," ENTRY("w", "U8", "2",
                                                       "0,2") "," ENTRY("s", "I16", "", "2,4") "}",
             stated);
    return gives(header, data, "metadata crc_num=");
}

static void test_the_crc_follows_names_and_counts_an_integer_scalar_as_zeros(void **state)
{
    char sum[16];

    (void)state;
    snprintf(sum, sizeof sum, "%u", crc_add(0, "s\0\0\0wxy", 7));
    assert_int_equal(crc_verdict(sum, LITERAL("xy\3\0")), CRC_GOOD);
    assert_int_equal(crc_verdict(sum, LITERAL("xz\3\0")), CRC_MISMATCH);
    assert_int_equal(crc_verdict(sum, LITERAL("xy\4\0")), CRC_MISMATCH);
    assert_int_equal(crc_verdict("0", LITERAL("xy\3\x80")), CRC_MISMATCH);
    assert_int_equal(crc_verdict("none", LITERAL("xy\3\0")), CRC_MISMATCH);
}

static int compare(const void *a, const void *b)
{
    return safetensors_compare(a, b);
}

/* Checks a written file with jansson, which shares no code with the header's writer. */
static void expect_listed(const struct buffer *file, const struct tensor *tensors, size_t count)
{
    uint64_t offset = 8 + endian_load_u64le(file->data);
    json_t *header = NULL, *entry;
    struct error err;
    const char *name;
    size_t i = 0;

    assert_ok(json_parse((struct bytes){file->data + 8, offset - 8}, &header, &err));
    assert_int_equal(json_object_size(header), count);
    json_object_foreach (header, name, entry) {
        assert_string_equal(name, tensors[i].name);
        assert_string_equal(json_string_value(json_object_get(entry, "dtype")),
                            dtype_name(tensors[i].dtype));
        assert_int_equal(offset % div_ceil_u64(dtype_bits(tensors[i].dtype), 8), 0);
        offset += tensors[i++].bytes;
    }
    json_decref(header);
}

static void test_random_files_are_aligned_and_read_back_however_they_are_pushed(void **state)
{
    static const char *const NAMES[] = {"a\"b", "c\\d", "权重", "\n"};
    enum { COUNT = COUNT_OF(NAMES) };

    (void)state;
    for (uint64_t round = 0; round < DTYPE_F4; round++) {
        struct tensor tensors[COUNT];
        uint64_t dims[COUNT][2], seed = round;
        struct buffer file = {0};
        struct error err;

        for (size_t i = 0; i < COUNT; i++) {
            enum dtype dtype = (enum dtype)(1 + (round + 5 * i) % DTYPE_F4);

            dims[i][0] = (1 + check_random_below(&seed, 3)) * (dtype_bits(dtype) < 8 ? 4 : 1);
            dims[i][1] = 1 + check_random_below(&seed, 3);
            tensors[i] = (struct tensor){NAMES[i], {1 + i % 2, dims[i]}, 0, dtype, 0};
            assert_true(shape_bytes(tensors[i].shape, dtype, &tensors[i].bytes));
            assert_ok(safetensors_check_tensor(&tensors[i], &err));
        }
        qsort(tensors, COUNT, sizeof *tensors, compare);
        assert_ok(safetensors_header(
            &file, &(struct safetensors_contents){.tensors = tensors, .tensor_count = COUNT},
            &err));
        expect_listed(&file, tensors, COUNT);
        for (size_t i = 0; i < COUNT; i++)
            put_random(&file, &seed, tensors[i].bytes);

        struct transcript parsed = expect_parsed(FILE_TYPE_SAFETENSORS, NO_KEY, bytes_in(&file));

        for (size_t i = 0; i < COUNT; i++) {
            assert_string_equal(parsed.tensors[i].tensor.name, tensors[i].name);
            assert_true(shape_equal(parsed.tensors[i].tensor.shape, tensors[i].shape));
        }
        transcript_release(&parsed);
        buffer_release(&file);
    }
}

static void test_written_metadata_has_nothing_stale_and_a_crc_of_fixed_size(void **state)
{
    struct tensor tensors[] = {{"q", SHAPE(1), 1, DTYPE_I8, TENSOR_INT4},
                               {"u", SHAPE(1), 1, DTYPE_U8, 0}};
    struct safetensors_pair pairs[] = {{LITERAL("crc_num"), LITERAL("1")},
                                       {LITERAL("k"), LITERAL("first")},
                                       {LITERAL("k"), LITERAL("second")},
                                       {LITERAL("u"), LITERAL("x")}};
    struct safetensors_contents contents = {tensors, 2, pairs, COUNT_OF(pairs), true, false, 7};
    struct buffer small = {0}, large = {0};
    struct error err;

    (void)state;
    assert_ok(safetensors_header(&small, &contents, &err));
    assert_non_null(strstr(buffer_text(&small) + 8,
                           "{\"__metadata__\":{\"q\":\"Int4\",\"k\":\"first\",\"crc_num\":\"7\" "));
    contents.crc = UINT32_MAX;
    assert_ok(safetensors_header(&large, &contents, &err));
    assert_int_equal(small.size, large.size);
    buffer_release(&small);
    buffer_release(&large);
}

static void test_what_the_format_cannot_hold_is_named(void **state)
{
    const struct {
        struct tensor tensor;
        const char *words;
    } cases[] = {
        {{"t", SHAPE(1), 9, DTYPE_F32, TENSOR_MAP}, "'t' is a MapParameter"},
        {{"t", SHAPE(9), 9, DTYPE_U8, TENSOR_RANDOM_OP}, "random-operator state"},
        {{"t", SHAPE(1), 4, DTYPE_BF16, TENSOR_WIDE_BF16}, "four bytes"},
        {{"t", SHAPE(1), 1, DTYPE_HIF8, 0}, "'t' is HIF8"},
        {{"__metadata__", SHAPE(1), 1, DTYPE_U8, 0}, "reserved name"},
    };
    struct error err;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(safetensors_check_tensor(&cases[i].tensor, &err), ERROR_IMPOSSIBLE,
                       cases[i].words);
}

static void test_a_failed_allocation_is_reported(void **state)
{
    struct buffer file =
        file_of("{'__metadata__':{'crc_num':'1'}," ENTRY("a", "U8", "1", "0,1") "}", LITERAL("x"));

    (void)state;
    expect_clean_without_memory(FILE_TYPE_SAFETENSORS, NO_KEY, bytes_in(&file));
    buffer_release(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tensors_come_in_file_order_aligned_or_not),
        cmocka_unit_test(test_metadata_is_passed_on_and_int4_marks_become_flags),
        cmocka_unit_test(test_each_fault_of_a_header_has_its_own_message),
        cmocka_unit_test(test_an_endless_shape_is_refused_without_being_built),
        cmocka_unit_test(test_the_crc_follows_names_and_counts_an_integer_scalar_as_zeros),
        cmocka_unit_test(test_random_files_are_aligned_and_read_back_however_they_are_pushed),
        cmocka_unit_test(test_written_metadata_has_nothing_stale_and_a_crc_of_fixed_size),
        cmocka_unit_test(test_what_the_format_cannot_hold_is_named),
        cmocka_unit_test(test_a_failed_allocation_is_reported),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
