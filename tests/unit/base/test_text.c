#include "tests/unit/check.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/fault.h"
#include "base/glob.h"
#include "base/json.h"
#include "base/text.h"

#define BYTES(literal) ((struct bytes){(const uint8_t *)(literal), sizeof(literal) - 1})

static void random_text(uint64_t *seed, const char *alphabet, char text[9])
{
    size_t size = check_random_below(seed, 9);

    for (size_t i = 0; i < size; i++)
        text[i] = alphabet[check_random_below(seed, strlen(alphabet))];
    text[size] = 0;
}

static void test_globs_agree_with_fnmatch_and_captures_rebuild_the_text(void **state)
{
    uint64_t seed = 1;
    unsigned matches = 0;

    (void)state;
    for (int i = 0; i < 200000; i++) {
        char pattern[9], text[9], rebuilt[32] = "";
        struct glob_captures captures;
        size_t star = 0, used = 0;

        random_text(&seed, "a.**", pattern);
        random_text(&seed, "a.", text);
        assert_int_equal(glob_match(pattern, text), fnmatch(pattern, text, 0) == 0);
        if (!glob_capture(pattern, text, &captures))
            continue;
        for (const char *at = pattern; *at; at++) {
            size_t size = *at == '*' ? captures.spans[star].size : 1;

            memcpy(rebuilt + used, *at == '*' ? text + captures.spans[star++].start : at, size);
            used += size;
        }
        assert_string_equal(rebuilt, text);
        matches++;
    }
    assert_true(matches > 10000);
}

static void test_utf8_is_judged_as_jansson_judges_it(void **state)
{
    static const uint8_t EDGES[] = {'a',  0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0,
                                    0xc1, 0xc2, 0xdf, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xf5};
    uint64_t seed = 2;

    (void)state;
    for (int i = 0; i < 200000; i++) {
        size_t size = 1 + check_random_below(&seed, 4);
        uint8_t bytes[4];
        json_t *string;

        for (size_t k = 0; k < size; k++)
            bytes[k] = EDGES[check_random_below(&seed, sizeof EDGES)];
        string = json_stringn((const char *)bytes, size);
        assert_int_equal(text_is_utf8(bytes, size), string != NULL);
        json_decref(string);
    }
}

static void test_any_bytes_become_a_json_string(void **state)
{
    json_t *string = json_lossy_string("a\"b\\\n\xff\xc3\xa9");

    (void)state;
    assert_string_equal(json_string_value(string), "a\"b\\\n\xef\xbf\xbd\xc3\xa9");
    json_decref(string);
}

static void test_json_is_read_as_people_save_it(void **state)
{
    char deep[LIMIT_JSON_DEPTH + 2];
    struct error err = {0};
    json_t *value = NULL;

    (void)state;
    assert_ok(json_parse(BYTES("\xef\xbb\xbf{\r\n\"a\\\"[\": 7}\r\n\r\n"), &value, &err));
    assert_int_equal(json_integer_value(json_object_get(value, "a\"[")), 7);
    json_decref(value);
    assert_refused(json_parse(BYTES("{\"a\":1,\n\"a\":2}"), &value, &err), ERROR_BAD_FORMAT,
                   "line 2");
    assert_refused(json_parse(BYTES("\xff\xfe{\0"), &value, &err), ERROR_BAD_FORMAT, "UTF-16");
    memset(deep, '[', sizeof deep);
    assert_refused(json_parse(BYTES(deep), &value, &err), ERROR_TOO_LARGE, "deeper");
}

static void test_json_is_right_or_refused_whichever_allocation_fails(void **state)
{
    static const char TEXT[] = "{\"a key that outgrows the first buffer\":[12345678901234567,"
                               "\"fourteen bytes\",\"fifteen bytes..\",{\"k\":null}]}";
    bool faulted = true;

    (void)state;
    for (unsigned nth = 1; faulted; nth++) {
        struct buffer out = {0};
        struct error err = {0};
        json_t *value = NULL;

        fault_arm(FAULT_ALLOC, nth, false);

        bool failed =
            json_parse(BYTES(TEXT), &value, &err) < 0 || json_append(&out, value, &err) < 0;

        faulted = fault_disarm();
        assert_true(faulted || nth > 10);
        assert_int_equal(err.kind, faulted ? ERROR_NO_MEMORY : ERROR_NONE);
        if (!failed)
            assert_string_equal(buffer_text(&out), TEXT);
        json_decref(value);
        buffer_release(&out);
    }
}

static void test_numbers_do_not_wrap(void **state)
{
    uint64_t value;

    (void)state;
    assert_true(text_parse_u64("18446744073709551615", 20, &value) && value == UINT64_MAX);
    assert_false(text_parse_u64("18446744073709551616", 20, &value));
    assert_false(text_parse_u64("-1", 2, &value));
    assert_false(text_parse_u64("", 0, &value));
}

static void test_decimals_are_those_of_printf(void **state)
{
    struct buffer ours = {0}, theirs = {0};
    struct error err = {0};

    (void)state;
    for (uint64_t power = 1, digits = 1; digits <= 20; power *= 10, digits++) {
        const uint64_t values[] = {power - 1, power, UINT64_MAX / power};

        for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
            assert_int_equal(buffer_append_decimal(&ours, values[i], &err), 0);
            assert_int_equal(buffer_printf(&theirs, &err, "%" PRIu64, values[i]), 0);
            assert_string_equal(buffer_text(&ours), buffer_text(&theirs));
        }
    }
    buffer_release(&ours);
    buffer_release(&theirs);
}

static void test_a_long_message_keeps_its_cause_and_its_way_out(void **state)
{
    char name[LIMIT_TENSOR_NAME] = "";
    struct error err = {0};

    (void)state;
    memset(name, 'x', sizeof name - 1);
    (void)error_set_code(&err, CODE_TAGGED, "tensor %s differs; pass replicas=", name);
    (void)error_wrap(&err, "file %d", 3);
    assert_true(text_starts_with(err.message, "file 3: tensor xxx"));
    assert_true(text_ends_with(err.message, "xxx differs; pass replicas="));
    assert_int_equal(err.code, CODE_TAGGED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_globs_agree_with_fnmatch_and_captures_rebuild_the_text),
        cmocka_unit_test(test_utf8_is_judged_as_jansson_judges_it),
        cmocka_unit_test(test_any_bytes_become_a_json_string),
        cmocka_unit_test(test_json_is_read_as_people_save_it),
        cmocka_unit_test(test_json_is_right_or_refused_whichever_allocation_fails),
        cmocka_unit_test(test_numbers_do_not_wrap),
        cmocka_unit_test(test_decimals_are_those_of_printf),
        cmocka_unit_test(test_a_long_message_keeps_its_cause_and_its_way_out),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
