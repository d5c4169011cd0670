/* The route tables and the embedded OpenAPI document must describe the same service. */
#include "tests/unit/check.h"

#include <ctype.h>
#include <stdio.h>

#include "api/http/router.h"
#include "api/routes/routes.h"
#include "base/json.h"

extern const unsigned char api_openapi_json[];
extern const size_t api_openapi_json_size;

static json_t *document;

static json_t *operation_of(const struct http_route *route)
{
    char path[200] = {0}, method[16] = {0};
    size_t size = 0;

    for (const char *at = route->pattern; *at; at++)
        if (*at != '*')
            path[size++] = *at;
    for (size_t i = 0; route->method[i]; i++)
        method[i] = (char)tolower((unsigned char)route->method[i]);
    json_t *operation =
        json_object_get(json_object_get(json_object_get(document, "paths"), path), method);

    if (!operation)
        check_fail("%s %s is not in the document", route->method, path);
    return operation;
}

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

static json_t *resolve_parameter(const json_t *reference)
{
    const char *name = strrchr(text_of(reference, "$ref"), '/');

    if (!name)
        check_fail("a parameter is no reference");
    return json_object_get(json_object_get(json_object_get(document, "components"), "parameters"),
                           name + 1);
}

static size_t count_words(const char *text)
{
    size_t count = text && *text;

    for (; text && *text; text++)
        count += *text == ' ';
    return count;
}

static void check_parameters(const struct http_route *route, const json_t *operation)
{
    const char *more = route->more_parameters ? route->more_parameters(route->context) : NULL;
    size_t index = 0, documented = 0;
    json_t *reference = NULL;
    struct error err;

    json_array_foreach (json_object_get(operation, "parameters"), index, reference) {
        const json_t *parameter = resolve_parameter(reference);
        const char *name = text_of(parameter, "name");
        struct http_pair twice[] = {{name, ""}, {name, ""}};
        bool is_list = !strcmp(text_of(json_object_get(parameter, "schema"), "type"), "array");

        if (strcmp(text_of(parameter, "in"), "query") != 0)
            continue;
        documented++;
        if (!router_lists_parameter(route, name))
            check_fail("%s %s does not take %s", route->method, route->pattern, name);
        if (is_list != (router_check_query(route, (struct http_pairs){twice, 2}, &err) == 0))
            check_fail("%s: whether %s repeats is documented wrongly", route->pattern, name);
    }
    if (documented != count_words(route->parameters) + count_words(more))
        check_fail("%s %s has a parameter that the document lacks", route->method, route->pattern);
}

static void test_every_route_is_documented_as_it_is(void **state)
{
    static const char *const SCOPES[] = {"none", "read", "write", "admin", "operator"};

    (void)state;
    for (const struct http_route *const *table = route_tables; *table; table++) {
        for (const struct http_route *route = *table; route->method; route++) {
            const json_t *operation = operation_of(route);

            check_parameters(route, operation);
            assert_string_equal(text_of(operation, "x-scope"), SCOPES[route->scope]);
            assert_int_equal(json_object_get(operation, "requestBody") != NULL,
                             route->max_body || (route->flags & ROUTE_STREAMS_BODY));
        }
    }
}

static void test_the_document_has_no_other_operation(void **state)
{
    size_t routes = 0, operations = 0;
    const char *path = NULL;
    json_t *item = NULL;

    (void)state;
    for (const struct http_route *const *table = route_tables; *table; table++)
        for (const struct http_route *route = *table; route->method; route++)
            routes++;
    json_object_foreach (json_object_get(document, "paths"), path, item)
        operations += json_object_size(item);
    assert_int_equal(operations, routes);
}

static int load_document(void **state)
{
    struct error err;

    (void)state;
    return json_parse((struct bytes){api_openapi_json, api_openapi_json_size}, &document, &err);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_route_is_documented_as_it_is),
        cmocka_unit_test(test_the_document_has_no_other_operation),
    };
    int failures = cmocka_run_group_tests(tests, load_document, NULL);

    json_decref(document);
    return failures;
}
