#include <stdio.h>

#include "base/checked.h"
#include "base/limits.h"
#include "formats/tar/block.h"
#include "tests/unit/formats/expect.h"

/* Appends a header and its data. The header is then at the returned offset, for `patch`. */
static size_t put_member(struct buffer *tar, int type, const char *name, struct bytes data)
{
    uint8_t block[TAR_BLOCK_SIZE];
    size_t start = tar->size;
    struct error err;

    tar_block_make(block, (enum tar_type)type, name, data.size, 0, 0644);
    put(tar, (struct bytes){block, sizeof block});
    put(tar, data);
    assert_ok(buffer_append_fill(tar, 0, tar_padding(data.size), &err));
    return start;
}

static void patch(struct buffer *tar, size_t header, struct tar_field field, struct bytes value)
{
    uint8_t *block = tar->data + header;
    unsigned sum = 0;

    memset(block + field.offset, 0, field.size);
    memcpy(block + field.offset, value.data, value.size);
    memset(block + TAR_CHECKSUM.offset, ' ', TAR_CHECKSUM.size);
    for (size_t i = 0; i < TAR_BLOCK_SIZE; i++)
        sum += block[i];
    snprintf((char *)block + TAR_CHECKSUM.offset, TAR_CHECKSUM.size, "%06o", sum & 0777777);
}

static void put_end(struct buffer *tar)
{
    struct error err;

    assert_ok(buffer_append_fill(tar, 0, TAR_END_SIZE, &err));
}

/* These two end the archive, and use it up. */
static void gives(struct buffer *tar, const char *events, const char *data)
{
    struct transcript parsed;

    put_end(tar);
    assert_int_equal(sniff(bytes_in(tar)), FILE_TYPE_TAR);
    parsed = expect_parsed(FILE_TYPE_TAR, NO_KEY, bytes_in(tar));
    expect_clean_without_memory(FILE_TYPE_TAR, NO_KEY, bytes_in(tar));
    assert_string_equal(buffer_text(&parsed.log), events);
    assert_string_equal(buffer_text(&parsed.stream), data);
    transcript_release(&parsed);
    buffer_release(tar);
}

static void is_refused(struct buffer *tar, enum error_kind kind, const char *words)
{
    put_end(tar);
    expect_refused(FILE_TYPE_TAR, NO_KEY, bytes_in(tar), kind, words);
    buffer_release(tar);
}

static void test_files_and_links_come_with_plain_paths(void **state)
{
    struct buffer tar = {0};

    (void)state;
    put_member(&tar, 'g', "global", LITERAL("13 comment=x\n"));
    put_member(&tar, '5', "./", LITERAL(""));
    put_member(&tar, '\0', "old/", LITERAL(""));
    put_member(&tar, '0', "./a//./b..", LITERAL("one"));
    put_member(&tar, '0', "empty", LITERAL(""));
    patch(&tar, put_member(&tar, '0', "c", LITERAL("two")), TAR_PREFIX, LITERAL("pre/fix"));
    patch(&tar, put_member(&tar, '1', "./d", LITERAL("")), TAR_LINK, LITERAL("./empty"));
    gives(&tar, "file a/b.. 3\nfile empty 0\nfile pre/fix/c 3\nlink d empty\n", "onetwo");
}

static void test_gnu_extensions_apply_to_one_member(void **state)
{
    struct buffer tar = {0};
    size_t header;

    (void)state;
    put_member(&tar, 'K', "././@LongLink", LITERAL("./long/target\0"));
    put_member(&tar, 'L', "././@LongLink", LITERAL("./long/name\0"));
    put_member(&tar, '1', "cut", LITERAL(""));
    header = put_member(&tar, '0', "next", LITERAL("abc"));
    patch(&tar, header, TAR_SIZE, LITERAL("\x80\0\0\0\0\0\0\0\0\0\0\3"));
    patch(&tar, header, TAR_MAGIC, LITERAL("ustar  "));
    patch(&tar, header, TAR_PREFIX, LITERAL("14712345670"));
    gives(&tar, "link long/name long/target\nfile next 3\n", "abc");
}

static void test_pax_records_apply_to_one_member(void **state)
{
    struct buffer tar = {0};

    (void)state;
    put_member(&tar, 'x', "pax", LITERAL("14 path=é= \nb\n11 xattr=\0\n9 size=3\n"));
    is_refused(&tar, ERROR_BAD_FORMAT, "malformed PAX record");
    put_member(&tar, 'x', "pax", LITERAL("15 path=é= \nb\n11 xattr=\0\n9 size=3\n"));
    patch(&tar, put_member(&tar, '0', "cut", LITERAL("abc")), TAR_SIZE, LITERAL("0"));
    put_member(&tar, 'x', "pax", LITERAL("14 linkpath=t\n"));
    put_member(&tar, '1', "next", LITERAL(""));
    gives(&tar, "file é= \nb 3\nlink next t\n", "abc");
}

static void test_members_that_a_version_cannot_hold_are_refused(void **state)
{
    static const struct {
        char type;
        const char *name, *words;
    } CASES[] = {
        {'2', "a", "run tar -h"},
        {'6', "a", "neither a file nor"},
        {'S', "a", "sparse"},
        {'0', "/etc/a", "absolute"},
        {'0', "../a", "'../a'"},
        {'0', "a/../b", "'a/../b'"},
        {'5', "a/..", "'a/..'"},
        {'0', ".", "has no name"},
        {'1', "a", "a hard link to nothing"},
    };
    struct buffer tar = {0};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        put_member(&tar, CASES[i].type, CASES[i].name, LITERAL(""));
        is_refused(&tar, ERROR_BAD_FORMAT, CASES[i].words);
    }
    patch(&tar, put_member(&tar, '1', "a", LITERAL("")), TAR_LINK, LITERAL("../b"));
    is_refused(&tar, ERROR_BAD_FORMAT, "'../b'");
    put_member(&tar, 'x', "pax", LITERAL("22 GNU.sparse.major=1\n"));
    put_member(&tar, '0', "a", LITERAL("map"));
    is_refused(&tar, ERROR_BAD_FORMAT, "without --sparse");
    patch(&tar, put_member(&tar, 'L', "a", LITERAL("")), TAR_SIZE, LITERAL("7777777777"));
    is_refused(&tar, ERROR_TOO_LARGE, "extended header");
}

static void test_an_archive_must_be_whole_and_single(void **state)
{
    struct buffer tar = {0};

    (void)state;
    put_member(&tar, '0', "a", LITERAL("abc"));
    put_end(&tar);
    for (size_t size = 0; size < tar.size; size++)
        expect_refused(FILE_TYPE_TAR, NO_KEY, (struct bytes){tar.data, size}, ERROR_BAD_FORMAT,
                       size >= 512 && size < 515 ? "cut short in 'a'" : "no end marker");
    put_member(&tar, '0', "b", LITERAL("abc"));
    is_refused(&tar, ERROR_BAD_FORMAT, "two archives joined");
    put_member(&tar, '0', "a", LITERAL("abc"));
    put_member(&tar, '0', "b", LITERAL("abc"));
    tar.data[1024] = 'c';
    is_refused(&tar, ERROR_BAD_FORMAT, "damaged header at byte 1024");
}

static void test_written_headers_read_back_at_every_length_and_size(void **state)
{
    static const uint64_t SIZES[] = {1, 077777777777, 0100000000000, INT64_MAX};
    char path[LIMIT_PATH + 2] = {0}, expected[LIMIT_PATH + 64];

    (void)state;
    for (size_t length = 1; length <= LIMIT_PATH + 1; length++) {
        uint64_t size = SIZES[length % COUNT_OF(SIZES)];
        struct transcript parsed = {0};
        struct buffer tar = {0};
        struct error err;

        path[length - 1] = 'p';
        snprintf(expected, sizeof expected, "file %s %ju\n", path, (uintmax_t)size);
        assert_ok(tar_header(&tar, path, size, UINT64_MAX, 0644, &err));
        assert_int_equal(tar.size == TAR_BLOCK_SIZE, length <= 100 && size <= SIZES[1]);
        assert_int_equal(transcript_untar(&parsed, bytes_in(&tar), WHOLE, &err), -1);
        assert_int_equal(err.kind, length > LIMIT_PATH ? ERROR_TOO_LARGE : ERROR_BAD_FORMAT);
        assert_string_equal(buffer_text(&parsed.log), length > LIMIT_PATH ? "" : expected);
        transcript_release(&parsed);
        buffer_release(&tar);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_files_and_links_come_with_plain_paths),
        cmocka_unit_test(test_gnu_extensions_apply_to_one_member),
        cmocka_unit_test(test_pax_records_apply_to_one_member),
        cmocka_unit_test(test_members_that_a_version_cannot_hold_are_refused),
        cmocka_unit_test(test_an_archive_must_be_whole_and_single),
        cmocka_unit_test(test_written_headers_read_back_at_every_length_and_size),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
