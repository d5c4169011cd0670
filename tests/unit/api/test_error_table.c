/* The manual's table of errors and the replies that the server makes must agree both ways. */
#include "tests/unit/check.h"

#include <stdio.h>

#include "api/http/request.h"

extern const unsigned char docs_api_md[];

/* Each is "STATUS CODE" on a line of its own. */
static void list_served(const struct http_route *route, struct buffer *out)
{
    struct error err;

    if (out->size == 0)
        assert_ok(buffer_append_text(out, "\n", &err));
    for (enum error_code code = CODE_NONE + 1; code < CODE_COUNT; code++) {
        struct http_request req = {.route = route, .method = "GET"};
        struct error problem;

        error_record(&problem, code, "the cause");
        http_reply_problem(&req, &problem);
        assert_ok(buffer_printf(out, &err, "%u %s\n", req.reply.status, error_code_text(code)));
        http_reply_release(&req.reply);
        arena_release(&req.arena);
    }
}

/* A row says that each of its codes comes with each of its statuses. */
static void list_row(char *statuses, const char *codes, struct buffer *out)
{
    struct error err;
    char code[64];
    int used;

    for (unsigned long status; (status = strtoul(statuses, &statuses, 10)) > 0;) {
        for (const char *at = codes; sscanf(at, "%*[, ]`%63[^`]`%n", code, &used) == 1; at += used)
            assert_ok(buffer_printf(out, &err, "%lu %s\n", status, code));
        statuses += *statuses == ',';
    }
}

static void list_documented(struct buffer *out)
{
    const char *line = strstr((const char *)docs_api_md, "| Status | Code | Cause |");
    char statuses[64], codes[512];
    struct error err;

    assert_ok(buffer_append_text(out, "\n", &err));
    while (line && sscanf(line, "|%63[^|]|%511[^|]", statuses, codes) == 2) {
        list_row(statuses, codes, out);
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
}

static size_t count_absent(const struct buffer *list, const struct buffer *other, const char *fault)
{
    size_t absent = 0;

    for (const char *at = buffer_text(list); at[1]; at += strcspn(at + 1, "\n") + 1) {
        size_t size = strcspn(at + 1, "\n");

        if (!memmem(other->data, other->size, at, size + 2)) {
            print_error("%.*s %s\n", (int)size, at + 1, fault);
            absent++;
        }
    }
    return absent;
}

static void test_the_manual_lists_every_status_and_code_and_no_other(void **state)
{
    struct buffer served = {0}, documented = {0};
    size_t faults;

    (void)state;
    list_served(NULL, &served);
    list_served(&(struct http_route){.flags = ROUTE_HUB, .load = LOAD_DOWNLOAD}, &served);
    list_documented(&documented);
    faults = count_absent(&served, &documented, "is not in docs/api.md") +
             count_absent(&documented, &served, "is in docs/api.md, but is never served");
    buffer_release(&served);
    buffer_release(&documented);
    assert_int_equal(faults, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_manual_lists_every_status_and_code_and_no_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
