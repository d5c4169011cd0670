#include "layouts/maps/pattern.h"

#include <assert.h>
#include <string.h>

#include "base/text.h"

static bool is_index(char code)
{
    return code > 0 && code <= PATTERN_INDICES_MAX;
}

/* The place of the index whose name and closing brace `text` begins with, or -1. */
static int find_index(const json_t *counts, const char *text)
{
    const char *key;
    json_t *count;
    int index = 0;

    json_object_foreach ((json_t *)counts, key, count) {
        if (text_starts_with(text, key) && text[strlen(key)] == '}')
            return index;
        index++;
    }
    return -1;
}

int pattern_compile(const char *text, const json_t *counts, struct arena *arena,
                    struct pattern *out, struct error *err)
{
    char *code = arena_alloc(arena, strlen(text) + 1, 1, err);
    struct pattern pattern = {text, code, code, glob_star_count(text), 0};

    if (!code || glob_check(text, err) < 0)
        return -1;
    if (!*text)
        return error_set(err, ERROR_BAD_FORMAT, "a name must not be empty");
    for (const char *at = text; *at; at++, code++) {
        int index = *at == '{' ? find_index(counts, at + 1) : 0;

        if (is_index(*at))
            return error_set(err, ERROR_BAD_FORMAT, "'%.300s' has a control character", text);
        if (index < 0 || (*at == '{' && pattern.indices >> index & 1))
            return error_set(err, ERROR_BAD_FORMAT,
                             "in '%.300s', each pair of braces must hold another key of \"counts\"",
                             text);
        *code = *at;
        if (*at == '{') {
            *code = (char)(index + 1);
            pattern.indices |= 1U << index;
            at += strcspn(at, "}");
        }
        if (*code == '*' || is_index(*code))
            pattern.tail = code + 1;
    }
    *out = pattern;
    return 0;
}

/* Matches the code up to its next star. Returns the end of that in the name, or NULL. */
static const char *match_to_star(const char *code, const char *name, struct pattern_match *match)
{
    for (; *code && *code != '*'; code++) {
        size_t size = 1;

        if (is_index(*code)) {
            size = strspn(name, "0123456789");
            if ((size > 1 && *name == '0') ||
                !text_parse_u64(name, size, &match->indices[*code - 1]))
                return NULL;
        } else if (*code != *name) {
            return NULL;
        }
        name += size;
    }
    return *code || !*name ? name : NULL;
}

bool pattern_match(const struct pattern *pattern, const char *name, struct pattern_match *out)
{
    const char *at;

    if (!text_ends_with(name, pattern->tail))
        return false;
    out->name = name;
    out->stars.count = 0;
    memset(out->indices, 0, sizeof out->indices);
    at = match_to_star(pattern->code, name, out);
    for (const char *star = strchr(pattern->code, '*'); at && star; star = strchr(star + 1, '*')) {
        const char *start = at, *end = at;

        while (!(at = match_to_star(star + 1, end, out)) && *end)
            end++;
        out->stars.spans[out->stars.count].start = (size_t)(start - name);
        out->stars.spans[out->stars.count++].size = (size_t)(end - start);
    }
    return at != NULL;
}

int pattern_fill(const struct pattern *pattern, const struct pattern_match *match,
                 struct buffer *out, struct error *err)
{
    size_t star = 0;
    int rc = 0;

    assert(pattern->star_count <= match->stars.count);
    for (const char *code = pattern->code; rc == 0 && *code; code++) {
        if (*code == '*') {
            rc = buffer_append(out, match->name + match->stars.spans[star].start,
                               match->stars.spans[star].size, err);
            star++;
        } else if (is_index(*code)) {
            rc = buffer_append_decimal(out, match->indices[*code - 1], err);
        } else {
            rc = buffer_append(out, code, 1, err);
        }
    }
    return rc;
}
