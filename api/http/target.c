#include "api/http/target.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/digest.h"

static size_t count_parts(const char *text, char separator)
{
    size_t count = 1;

    for (; *text; text++)
        count += *text == separator;
    return count;
}

static int unescape(char *text, bool plus_is_space, struct error *err)
{
    char *out = text;

    for (const char *in = text; *in; in++, out++) {
        if (*in != '%') {
            *out = (char)(plus_is_space && *in == '+' ? ' ' : *in);
            continue;
        }
        char digits[3] = {in[1], (char)(in[1] ? in[2] : '\0'), '\0'};

        if (!hex_decode(digits, out, 1))
            return error_set(
                err, ERROR_BAD_REQUEST,
                "the URL has a %% that two hex digits do not follow; write it as %%25");
        if (!*out)
            return error_set(err, ERROR_BAD_REQUEST, "the URL has %%00, which no name may hold");
        in += 2;
    }
    *out = '\0';
    return 0;
}

char *target_unescape(const char *text, struct arena *arena, struct error *err)
{
    char *copy = arena_strdup(arena, text, err);

    return copy && unescape(copy, false, err) == 0 ? copy : NULL;
}

int target_parse_pairs(const char *text, struct arena *arena, struct http_pairs *out,
                       struct error *err)
{
    char *rest = arena_strdup(arena, text, err);
    struct http_pair *items = arena_alloc(arena, count_parts(text, '&'), sizeof *items, err);
    size_t count = 0;

    if (!rest || !items)
        return -1;
    while (rest) {
        char *value = strsep(&rest, "&");

        if (!*value)
            continue;
        char *name = strsep(&value, "=");

        if (unescape(name, true, err) < 0 || (value && unescape(value, true, err) < 0))
            return -1;
        items[count++] = (struct http_pair){name, value ? value : ""};
    }
    *out = (struct http_pairs){items, count};
    return 0;
}

int target_parse(const char *text, struct arena *arena, struct http_target *out, struct error *err)
{
    struct http_target target = {0};

    if (*text != '/')
        return error_set(err, ERROR_BAD_REQUEST, "the request's target must begin with a slash");
    char *query = arena_strdup(arena, text + 1, err);

    if (!query)
        return -1;
    char *path = strsep(&query, "?");

    target.segments = arena_alloc(arena, count_parts(path, '/'), sizeof *target.segments, err);
    if (!target.segments || (query && target_parse_pairs(query, arena, &target.query, err) < 0))
        return -1;
    while (path) {
        char *segment = strsep(&path, "/");

        if (unescape(segment, false, err) < 0)
            return -1;
        target.segments[target.segment_count++] = segment;
    }
    *out = target;
    return 0;
}

char *target_escape(const char *text, const char *kept, struct arena *arena, struct error *err)
{
    char *escaped = arena_alloc(arena, strlen(text) + 1, 3, err);
    char *out = escaped;

    for (; escaped && *text; text++) {
        unsigned char byte = (unsigned char)*text;

        if (isalnum(byte) || strchr("-._~", byte) || strchr(kept, byte))
            *out++ = *text;
        else
            out += snprintf(out, 4, "%%%02X", byte);
    }
    return escaped;
}

const char *pairs_find(struct http_pairs pairs, const char *name)
{
    for (size_t i = 0; i < pairs.count; i++)
        if (!strcmp(pairs.items[i].name, name))
            return pairs.items[i].value;
    return NULL;
}
