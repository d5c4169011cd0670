#include "tests/unit/check.h"

#include "api/http/router.h"
#include "base/fault.h"

static const struct http_route ROUTES[] = {
    {"GET", "/", .scope = SCOPE_NONE},
    {"GET", "/r/{run}", NULL, "limit include*", .scope = SCOPE_NONE},
    {"DELETE", "/r/{run}", .scope = SCOPE_NONE},
    {"DELETE", "/r/{run}/{version}", .scope = SCOPE_NONE},
    {"PUT", "/r/{run}/files/{path*}", .flags = ROUTE_ANY_QUERY},
    {0},
};
static const struct http_route *const TABLES[] = {ROUTES, NULL};

static struct arena arena;
static struct http_target target;
static struct route_match match;

static int route(const char *method, const char *text, struct error *err)
{
    arena_release(&arena);
    if (target_parse(text, &arena, &target, err) < 0 ||
        router_match(TABLES, method, &target, &arena, &match, err) < 0)
        return -1;
    return router_check_query(match.route, target.query, err);
}

static void test_an_escaped_slash_stays_in_its_segment(void **state)
{
    struct error err;

    (void)state;
    assert_ok(route("DELETE", "/r/team%2fnet", &err));
    assert_ptr_equal(match.route, &ROUTES[2]);
    assert_string_equal(pairs_find(match.captures, "run"), "team/net");
    assert_ok(route("PUT", "/r/a/files/x+y/%E5%B1%82%2Fz%252F%3F", &err));
    assert_string_equal(pairs_find(match.captures, "path"), "x+y/\xe5\xb1\x82/z%2F?");
}

static void test_only_a_read_may_end_in_a_slash(void **state)
{
    struct error err;

    (void)state;
    assert_ok(route("HEAD", "/r/a/", &err));
    assert_ok(route("GET", "/", &err));
    assert_refused(route("DELETE", "/r/a/", &err), ERROR_NOT_FOUND, "no route");
    assert_refused(route("DELETE", "/r//a", &err), ERROR_NOT_FOUND, "no route");
    assert_refused(route("PUT", "/r/a/files/", &err), ERROR_NOT_FOUND, "no route");
}

static void test_a_wrong_method_names_the_right_ones(void **state)
{
    struct error err;

    (void)state;
    assert_refused(route("POST", "/r/a", &err), ERROR_BAD_REQUEST, "not POST");
    assert_string_equal(match.allow, "GET, HEAD, DELETE");
}

static void test_a_query_is_decoded_and_held_to_its_list(void **state)
{
    struct error err;

    (void)state;
    assert_ok(route("GET", "/r/a?include=a+b%2B%26=&&include=?&limit", &err));
    assert_int_equal(target.query.count, 3);
    assert_string_equal(target.query.items[0].value, "a b+&=");
    assert_string_equal(target.query.items[1].value, "?");
    assert_string_equal(pairs_find(target.query, "limit"), "");
    assert_refused(route("GET", "/r/a?limi=1", &err), ERROR_BAD_REQUEST, "takes limit, include");
    assert_refused(route("GET", "/r/a?include*=1", &err), ERROR_BAD_REQUEST, "unknown");
    assert_refused(route("GET", "/r/a?=1", &err), ERROR_BAD_REQUEST, "unknown");
    assert_refused(route("GET", "/r/a?limit=1&l%69mit=1", &err), ERROR_BAD_REQUEST, "twice");
    assert_refused(route("DELETE", "/r/a?limit=1", &err), ERROR_BAD_REQUEST, "takes none");
    assert_ok(route("PUT", "/r/a/files/x?any=1&any=2", &err));
}

static void test_broken_escapes_are_refused(void **state)
{
    struct error err;

    (void)state;
    assert_refused(route("GET", "/r/a%", &err), ERROR_BAD_REQUEST, "%25");
    assert_refused(route("GET", "/r/a%4", &err), ERROR_BAD_REQUEST, "%25");
    assert_refused(route("GET", "/r/a?limit=%zz", &err), ERROR_BAD_REQUEST, "%25");
    assert_refused(route("GET", "/r/a%00b", &err), ERROR_BAD_REQUEST, "%00");
    assert_refused(route("GET", "/r/a?limit%00x=1", &err), ERROR_BAD_REQUEST, "%00");
    assert_refused(route("GET", "", &err), ERROR_BAD_REQUEST, "slash");
}

static void test_any_escaped_text_comes_back(void **state)
{
    char text[256] = {0};
    struct http_pairs pairs;
    struct error err;

    (void)state;
    for (int byte = 1; byte < 256; byte++)
        text[byte - 1] = (char)byte;
    const char *escaped = target_escape(text, "", &arena, &err);

    assert_non_null(escaped);
    assert_ok(target_parse_pairs(escaped, &arena, &pairs, &err));
    assert_int_equal(pairs.count, 1);
    assert_string_equal(pairs.items[0].name, text);
}

static void test_each_allocation_may_fail(void **state)
{
    bool faulted = true;

    (void)state;
    for (unsigned long nth = 1; faulted; nth++) {
        struct error err = {0};

        fault_arm(FAULT_ALLOC, nth, false);
        int rc = route("PUT", "/r/a/files/x/y?k=v", &err);

        faulted = fault_disarm();
        assert_true(faulted || nth > 1);
        assert_int_equal(rc, faulted ? -1 : 0);
        assert_int_equal(err.kind, faulted ? ERROR_NO_MEMORY : ERROR_NONE);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_escaped_slash_stays_in_its_segment),
        cmocka_unit_test(test_only_a_read_may_end_in_a_slash),
        cmocka_unit_test(test_a_wrong_method_names_the_right_ones),
        cmocka_unit_test(test_a_query_is_decoded_and_held_to_its_list),
        cmocka_unit_test(test_broken_escapes_are_refused),
        cmocka_unit_test(test_any_escaped_text_comes_back),
        cmocka_unit_test(test_each_allocation_may_fail),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);

    arena_release(&arena);
    return failures;
}
