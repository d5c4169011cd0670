#include "base/checked.h"
#include "base/python_json.h"
#include "tests/unit/check.h"

static struct bytes text_of(const char *text)
{
    return (struct bytes){(const uint8_t *)text, strlen(text)};
}

static void test_what_python_reads_is_read(void **state)
{
    static const char text[] = "{\"n\": 1, \"limit\": [0.0, Infinity, -Infinity, NaN], \"n\": 2, "
                               "\"note\": \"NaN \\\" NaN\","
                               " \"wide\": [1000000000000000019884624838656, 1e999],"
                               " \"odd\": \"\\u0000\\ud83d\\ud83d\\ude00\\\\u0000\"}";
    struct buffer out = {0};
    struct error err;
    json_t *value;

    (void)state;
    assert_ok(python_json_parse(text_of(text), &value, &err));
    assert_ok(json_append(&out, value, &err));
    assert_ok(buffer_append(&out, "", 1, &err));
    assert_string_equal(
        (char *)out.data,
        "{\"n\":2,\"limit\":[0.0,\"Infinity\",\"-Infinity\",\"NaN\"],\"note\":\"NaN \\\" NaN\","
        "\"wide\":[\"1000000000000000019884624838656\",\"1e999\"],"
        "\"odd\":\"\uFFFD\uFFFD\U0001F600\\\\u0000\"}");
    json_decref(value);
    buffer_release(&out);
}

static void test_what_python_refuses_is_refused(void **state)
{
    static const char *const texts[] = {"", "[nan]", "[-NaN]", "[1,]", "{\"a\": \"\\", "[Inf]"};
    struct error err;
    json_t *value;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_refused(python_json_parse(text_of(texts[i]), &value, &err), ERROR_BAD_FORMAT,
                       "JSON");
}

static void test_setting_a_key_leaves_every_other_byte(void **state)
{
    static const char *const path[] = {"text", "dtype"};
    static const struct {
        size_t depth;
        const char *before, *after;
    } cases[] = {
        {1, " {\"x\": NaN,\n \"dtype\" : [1, \"]\"] }\n", " {\"x\": NaN,\n \"dtype\" : true }\n"},
        {1, "{\"dtype\": 1, \"\\u0064type\": 2}", "{\"dtype\": 1, \"\\u0064type\": true}"},
        {1, "{\"text\": {\"dtype\": 1}\n}", "{\"text\": {\"dtype\": 1}, \"dtype\": true\n}"},
        {2, "{\"text\": {\"dtype\": 1}, \"dtype\": 1}",
         "{\"text\": {\"dtype\": true}, \"dtype\": 1}"},
        {2, "{\"text\": { }}", "{\"text\": {\"dtype\": true }}"},
    };
    struct buffer out = {0};
    struct error err;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(python_json_set(text_of(cases[i].before), path + 2 - cases[i].depth,
                                  cases[i].depth, json_true(), &out, &err));
        assert_ok(buffer_append(&out, "", 1, &err));
        assert_string_equal((char *)out.data, cases[i].after);
        buffer_release(&out);
    }
    assert_refused(python_json_set(text_of("{}"), path, 2, json_true(), &out, &err),
                   ERROR_BAD_FORMAT, "no object");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_python_reads_is_read),
        cmocka_unit_test(test_what_python_refuses_is_refused),
        cmocka_unit_test(test_setting_a_key_leaves_every_other_byte),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
