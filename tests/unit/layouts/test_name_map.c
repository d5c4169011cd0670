#include "layouts/name_map.h"

#include "tests/unit/check.h"
#include "tests/unit/layouts/helpers.h"

static int rename_all(const char *map_text, struct renaming *out, struct error *err)
{
    static const char *const names[] = {"h.0.q.w", "h.1.q.w", "a", "b"};
    struct name_map *map;
    int rc;

    if (name_map_parse(json_text("%s", map_text), &map, err) < 0)
        return -1;
    rc = name_map_apply(map, names, 4, (struct role_lookup){0}, helpers_arena(), out, err);
    name_map_free(map);
    return rc;
}

static void test_exact_keys_win_and_idle_rules_are_reported(void **state)
{
    struct renaming result;
    struct error err;

    (void)state;
    assert_ok(rename_all("{'h.*.q.*': 'layers.*.query.*', 'h.*': 'x*', 'h.1.q.w': 'last', "
                         "'a': 'b', 'b': 'a'}",
                         &result, &err));
    assert_string_equal(result.names[0], "layers.0.query.w");
    assert_string_equal(result.names[1], "last");
    assert_string_equal(result.names[2], "b");
    assert_int_equal(result.unused_count, 1);
    assert_string_equal(result.unused[0], "h.*");
}

static void test_clashes_and_malformed_maps_are_refused(void **state)
{
    struct renaming result;
    struct error err;

    (void)state;
    assert_refused(rename_all("{'a': 'b'}", &result, &err), ERROR_CONFLICT, "both 'a' and 'b'");
    assert_refused(rename_all("{'h.*': 'h'}", &result, &err), ERROR_CONFLICT, "'h.1.q.w'");
    assert_refused(rename_all("{'a*': '*'}", &result, &err), ERROR_IMPOSSIBLE, "empty");
    assert_refused(rename_all("{'a': '*'}", &result, &err), ERROR_BAD_FORMAT, "more stars");
    assert_refused(rename_all("{'a': null}", &result, &err), ERROR_BAD_FORMAT, "key 'a'");
    assert_refused(rename_all("['a']", &result, &err), ERROR_BAD_FORMAT, "JSON object");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_exact_keys_win_and_idle_rules_are_reported, helpers_release),
        cmocka_unit_test_teardown(test_clashes_and_malformed_maps_are_refused, helpers_release),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
