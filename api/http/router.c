#include "api/http/router.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

enum { CAPTURES_MAX = 4 };

/* One name of a pattern, and the segments [first, end) that it stands for. */
struct span {
    const char *name;
    size_t name_size;
    size_t first, end;
};

struct spans {
    struct span items[CAPTURES_MAX];
    size_t count;
};

static bool match_pattern(const char *pattern, const char **segments, size_t count,
                          struct spans *spans)
{
    size_t at = 0;

    spans->count = 0;
    while (*pattern++ == '/') {
        size_t size = strcspn(pattern, "/");

        if (at == count)
            return false;
        if (*pattern == '{') {
            bool rest = pattern[size - 2] == '*';
            size_t end = rest ? count : at + 1;

            if (end == at + 1 && !*segments[at])
                return false;
            assert(spans->count < CAPTURES_MAX);
            spans->items[spans->count++] = (struct span){pattern + 1, size - 2 - rest, at, end};
            at = end;
        } else if (strlen(segments[at]) == size && !memcmp(segments[at], pattern, size)) {
            at++;
        } else {
            return false;
        }
        pattern += size;
    }
    return at == count;
}

static const char *join(const char **segments, const struct span *span, struct arena *arena,
                        struct error *err)
{
    size_t size = 0;

    for (size_t i = span->first; i < span->end; i++)
        size += strlen(segments[i]) + 1;
    char *joined = arena_alloc(arena, size, 1, err);
    char *end = joined;

    for (size_t i = span->first; joined && i < span->end; i++)
        end = stpcpy(i == span->first ? end : stpcpy(end, "/"), segments[i]);
    return joined;
}

static int capture(const char **segments, const struct spans *spans, struct arena *arena,
                   struct http_pairs *out, struct error *err)
{
    struct http_pair *items = arena_alloc(arena, spans->count, sizeof *items, err);

    if (!items)
        return -1;
    for (size_t i = 0; i < spans->count; i++) {
        const struct span *span = &spans->items[i];

        items[i].name = arena_copy(arena, span->name, span->name_size, err);
        items[i].value = join(segments, span, arena, err);
        if (!items[i].name || !items[i].value)
            return -1;
    }
    *out = (struct http_pairs){items, spans->count};
    return 0;
}

static void allow_method(char allow[ROUTER_ALLOW_SIZE], const char *method)
{
    size_t size = strlen(allow);

    if (!strstr(allow, method))
        snprintf(allow + size, ROUTER_ALLOW_SIZE - size, "%s%s%s", size ? ", " : "", method,
                 strcmp(method, "GET") ? "" : ", HEAD");
}

int router_match(const struct http_route *const *tables, const char *method,
                 const struct http_target *target, struct arena *arena, struct route_match *out,
                 struct error *err)
{
    const char *wanted = strcmp(method, "HEAD") ? method : "GET";
    size_t count = target->segment_count;
    struct spans spans;

    /* Only a read may end in a slash: DELETE run/$UNSET must not delete the run. */
    if (count > 1 && !*target->segments[count - 1] && !strcmp(wanted, "GET"))
        count--;
    *out = (struct route_match){0};
    for (; *tables; tables++) {
        for (const struct http_route *route = *tables; route->method; route++) {
            if (!match_pattern(route->pattern, target->segments, count, &spans))
                continue;
            if (!strcmp(route->method, wanted)) {
                *out = (struct route_match){.route = route};
                return capture(target->segments, &spans, arena, &out->captures, err);
            }
            allow_method(out->allow, route->method);
        }
    }
    if (*out->allow)
        return error_set_code(err, CODE_METHOD_NOT_ALLOWED, "this path takes %s, not %s",
                              out->allow, method);
    return error_set_code(err, CODE_NO_ROUTE,
                          "no route has this path; /openapi.json lists them. Write a slash in a "
                          "run's name as ~, and put a version's files under files/");
}

/* What follows the name in a list of parameters, which may be NULL; NULL if it is not there. */
static const char *find_in_list(const char *list, const char *name)
{
    const char *word = list ? list : "";

    while (*word) {
        size_t size = strcspn(word, "* ");

        if (strlen(name) == size && !memcmp(word, name, size))
            return word + size;
        word += size + strspn(word + size, "* ");
    }
    return NULL;
}

static const char *more_parameters(const struct http_route *route)
{
    return route->more_parameters ? route->more_parameters(route->context) : NULL;
}

static const char *find_parameter(const struct http_route *route, const char *name)
{
    const char *after = find_in_list(route->parameters, name);

    return after ? after : find_in_list(more_parameters(route), name);
}

bool router_lists_parameter(const struct http_route *route, const char *name)
{
    return find_parameter(route, name) != NULL;
}

static int refuse_parameter(const struct http_route *route, const char *name, struct error *err)
{
    const char *more = more_parameters(route);
    char all[ERROR_MESSAGE_SIZE / 2], known[ERROR_MESSAGE_SIZE / 2] = "";
    size_t size = 0;

    snprintf(all, sizeof all, "%s%s%s", more ? more : "", more && *more ? " " : "",
             route->parameters ? route->parameters : "");
    for (const char *at = all; *at && size + 2 < sizeof known; at++) {
        if (*at == ' ')
            known[size++] = ',';
        if (*at != '*')
            known[size++] = *at;
    }
    return error_set_code(err, CODE_UNKNOWN_PARAMETER,
                          "unknown parameter '%.100s'; this route takes %s", name,
                          size ? known : "none");
}

int router_check_query(const struct http_route *route, struct http_pairs query, struct error *err)
{
    for (size_t i = 0; i < query.count; i++) {
        const char *name = query.items[i].name;
        const char *after = find_parameter(route, name);

        if (!after && !(route->flags & ROUTE_ANY_QUERY))
            return refuse_parameter(route, name, err);
        if (after && *after != '*' && pairs_find((struct http_pairs){query.items, i}, name))
            return error_set_code(err, CODE_REPEATED_PARAMETER,
                                  "the parameter '%s' is given twice; give it once", name);
    }
    return 0;
}
