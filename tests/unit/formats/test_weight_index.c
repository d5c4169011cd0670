#include "formats/weight_index.h"
#include "tests/unit/check.h"

#define MAP "{\"a\": \"x\", \"b\": \"./x\", \"c\": \"y\"}"

static int parse(const char *text, struct weight_index *out, struct error *err)
{
    return weight_index_parse((struct bytes){(const uint8_t *)text, strlen(text)}, out, err);
}

static void test_indexes_are_read_with_or_without_a_weight_map(void **state)
{
    static const char *const forms[] = {"{\"metadata\": {}, \"weight_map\": " MAP "}", MAP};
    struct weight_index index;
    struct error err;

    (void)state;
    for (size_t i = 0; i < 2; i++) {
        assert_ok(parse(forms[i], &index, &err));
        assert_true(index.file_count == 2 && index.entry_count == 3);
        assert_string_equal(weight_index_file(&index, "b"), "x");
        assert_null(weight_index_file(&index, "d"));
        weight_index_release(&index);
    }
    assert_refused(parse("{\"weight_map\": {\"a\": 1}}", &index, &err), ERROR_BAD_FORMAT,
                   "'a' has no file name");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_indexes_are_read_with_or_without_a_weight_map),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
