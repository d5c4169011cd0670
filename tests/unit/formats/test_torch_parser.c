#include "tests/unit/formats/expect.h"

/* The seeds that tests/fuzz/make_corpus.py writes. */
extern const unsigned char torch_zip[], torch_zip64[], torch_run[], torch_legacy[];
extern const size_t torch_zip_size, torch_zip64_size, torch_run_size, torch_legacy_size;

#define SEED(name) ((struct bytes){torch_##name, torch_##name##_size})

static void expect_state(enum file_type content, struct bytes input)
{
    struct transcript parsed = expect_parsed(content, NO_KEY, input);
    const struct torch_summary *summary = &parsed.summary.torch;

    assert_int_equal(sniff(input), content);
    assert_string_equal(summary->unread, "");
    assert_int_equal(summary->first_tensor_count, 7);
    assert_memory_equal(input.data + summary->pickle_offset, "\x80\2}", 3);
    assert_int_equal(input.data[summary->pickle_offset + summary->pickle_size - 1], '.');
    expect_logged(&parsed, "view views.0 F32 [4, 3] at 0\nview views.1 F32 [2, 2] at 16\n"
                           "view views.2 F32 [1] at 36\n");
    transcript_release(&parsed);
    expect_clean_without_memory(content, NO_KEY, input);
}

static void test_each_form_gives_its_views_however_it_is_cut(void **state)
{
    (void)state;
    expect_state(FILE_TYPE_TORCH, SEED(zip));
    expect_state(FILE_TYPE_TORCH, SEED(zip64));
    expect_state(FILE_TYPE_TORCH_LEGACY, SEED(legacy));
}

static void test_a_later_archive_s_tensor_is_named_by_its_offset(void **state)
{
    struct transcript parsed = expect_parsed(FILE_TYPE_TORCH, NO_KEY, SEED(run));
    const char *last = strstr(buffer_text(&parsed.log), "\nview ");
    size_t offset;

    (void)state;
    assert_true(parsed.summary.torch.is_run && parsed.summary.torch.first_is_bare);
    assert_non_null(last);
    offset = strtoul(last + strlen("\nview "), NULL, 10);
    assert_in_range(offset, 22, torch_run_size - 4);
    assert_memory_equal(torch_run + offset - 22, "PK\5\6", 4);
    assert_memory_equal(torch_run + offset, "PK\3\4", 4);
    transcript_release(&parsed);
    expect_clean_without_memory(FILE_TYPE_TORCH, NO_KEY, SEED(run));
}

static void expect_no_start_is_read(enum file_type content, struct bytes input)
{
    for (size_t size = 0; size < input.size; size++) {
        struct transcript parsed = {0};
        struct error err;

        assert_ok(transcript_parse(&parsed, content, NO_KEY, (struct bytes){input.data, size},
                                   WHOLE, &err));
        expect_logged(&parsed, "unread: it is cut short");
        transcript_release(&parsed);
    }
}

static void test_a_file_that_is_cut_at_any_byte_is_not_read(void **state)
{
    (void)state;
    expect_no_start_is_read(FILE_TYPE_TORCH, SEED(zip));
    expect_no_start_is_read(FILE_TYPE_TORCH_LEGACY, SEED(legacy));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_form_gives_its_views_however_it_is_cut),
        cmocka_unit_test(test_a_later_archive_s_tensor_is_named_by_its_offset),
        cmocka_unit_test(test_a_file_that_is_cut_at_any_byte_is_not_read),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
