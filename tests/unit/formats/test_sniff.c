#include "base/checked.h"
#include "base/endian.h"
#include "tests/unit/formats/expect.h"
#include "tests/unit/formats/records.h"

static void test_each_kind_is_told_by_its_start(void **state)
{
    const struct {
        struct bytes head;
        enum file_type content;
    } cases[] = {
        {LITERAL(""), FILE_TYPE_EMPTY},
        {LITERAL("\0\0\0\0"), FILE_TYPE_ZEROS},
        {LITERAL("version https://git-lfs.github.com/spec/v1\r\noid sha256:0\r\n"),
         FILE_TYPE_LFS_POINTER},
        {LITERAL("\xef\xbb\xbf\n\n<!DOCTYPE HTML>\xe9"), FILE_TYPE_HTML},
        {LITERAL("<?xml version='1.0'?><Error/>"), FILE_TYPE_XML},
        {LITERAL("{\"abcé\"{\"x\":1}}"), FILE_TYPE_JSON},
        {LITERAL("\n\n\nEntry not found"), FILE_TYPE_TEXT},
        {LITERAL("--x\r\nContent-Disposition: form-data\r\n\r\n\1"), FILE_TYPE_FORM},
        {LITERAL("PK\3\4"), FILE_TYPE_ZIP},
        {LITERAL("\x80\2\x8a\n"), FILE_TYPE_PICKLE},
        {LITERAL("GGUF\3\0\0\0"), FILE_TYPE_GGUF},
        {LITERAL("\x1f\x8b\x08\0"), FILE_TYPE_GZIP},
        {LITERAL("\x28\xb5\x2f\xfd"), FILE_TYPE_ZSTD},
        {LITERAL("\0\5\x16\7\0\2"), FILE_TYPE_APPLEDOUBLE},
        {LITERAL("\xda\x5e\x3a\x7f"), FILE_TYPE_ENCRYPTED},
        {LITERAL("\0\0\0\0\0\0\0\x10{}"), FILE_TYPE_SAFETENSORS},
        {LITERAL("\xff\xff\xff\xff\xff\xff\xff\xff{\""), FILE_TYPE_SAFETENSORS},
        {LITERAL("\x08\x02\x12\x07\x0a\x01n\x12\x02\x08\x00"), FILE_TYPE_STRATEGY},
        {LITERAL("\x08\x01\x1a\x05\x0a\x01w\x12\x00"), FILE_TYPE_STRATEGY},
        {LITERAL("\x0a\x09\x0a\x01g\x12\x04\x08\x00\x08\x01\x12\x02\x08\x00"), FILE_TYPE_GROUP},
        {LITERAL("\x12\x04\x08\x00\x08\x01"), FILE_TYPE_GROUP},
        /* The starts of a SentencePiece model and of an ONNX model. */
        {LITERAL("\x0a\x0e\x0a\x05<unk>\x15\0\0\0\0\x18\x02"), FILE_TYPE_UNKNOWN},
        {LITERAL("\x08\x07\x12\x07pytorch\x1a\x03"), FILE_TYPE_UNKNOWN},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (sniff(cases[i].head) != cases[i].content)
            check_fail("case %zu is taken for %s", i, file_type_name(sniff(cases[i].head)));
    }
}

static void test_no_header_length_passes_for_another_signature(void **state)
{
    uint8_t head[] = "........{\"w\"";

    (void)state;
    for (uint64_t length = 2; length < 0x90000; length++) {
        endian_store_u64le(head, length);
        assert_int_equal(sniff((struct bytes){head, sizeof head - 1}), FILE_TYPE_SAFETENSORS);
    }
}

static void test_a_ckpt_is_told_whatever_its_first_name(void **state)
{
    struct buffer name = {0}, file = {0};

    (void)state;
    for (size_t length = 0; length < 2 * SNIFF_SIZE; length += 1 + length / 300) {
        while (name.size < length)
            put(&name, LITERAL("{"));
        put_record(&file, buffer_text(&name), "Int8", SHAPE(1, 1), LITERAL("x"));
        assert_int_equal(sniff(bytes_in(&file)), FILE_TYPE_CKPT);
        buffer_clear(&file);
    }
    buffer_release(&name);
    buffer_release(&file);
}

static void test_a_group_of_many_ranks_is_no_tensor(void **state)
{
    struct buffer file = {0};

    (void)state;
    put(&file, LITERAL("\x0a\x86\x60\x0a\x01g\x12\x80\x60"));
    for (size_t rank = 0; rank < 4096; rank++)
        put(&file, LITERAL("\x08\x80\x01"));
    assert_int_equal(sniff(bytes_in(&file)), FILE_TYPE_GROUP);
    buffer_release(&file);
}

static void test_a_parser_for_anything_else_says_what_it_is(void **state)
{
    (void)state;
    for (enum file_type content = FILE_TYPE_STRATEGY; content < FILE_TYPE_COUNT; content++)
        expect_refused(content == FILE_TYPE_TAR ? FILE_TYPE_UNKNOWN : content, NO_KEY, LITERAL("x"),
                       ERROR_BAD_FORMAT,
                       content == FILE_TYPE_TAR ? "no known" : file_type_name(content));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_kind_is_told_by_its_start),
        cmocka_unit_test(test_no_header_length_passes_for_another_signature),
        cmocka_unit_test(test_a_ckpt_is_told_whatever_its_first_name),
        cmocka_unit_test(test_a_group_of_many_ranks_is_no_tensor),
        cmocka_unit_test(test_a_parser_for_anything_else_says_what_it_is),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
