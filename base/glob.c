#include "base/glob.h"

#include <assert.h>
#include <string.h>

size_t glob_star_count(const char *pattern)
{
    size_t count = 0;

    for (; *pattern; pattern++)
        count += *pattern == '*';
    return count;
}

int glob_check(const char *pattern, struct error *err)
{
    if (strlen(pattern) > LIMIT_GLOB || glob_star_count(pattern) > LIMIT_GLOB_STARS)
        return error_set(err, ERROR_TOO_LARGE,
                         "the pattern '%.80s' is too large: a pattern has at most %d bytes and %d "
                         "wildcards",
                         pattern, LIMIT_GLOB, LIMIT_GLOB_STARS);
    return 0;
}

/* The text between two stars is matched at its first place, which leaves the most for the rest. */
bool glob_capture(const char *pattern, const char *text, struct glob_captures *out)
{
    size_t pos = strcspn(pattern, "*");
    size_t size;

    if (out)
        out->count = 0;
    if (strncmp(pattern, text, pos) != 0)
        return false;
    size = pos + strlen(text + pos);
    for (pattern += pos; *pattern == '*';) {
        size_t length = strcspn(++pattern, "*");
        const char *found;

        if (length > size - pos)
            return false;
        if (pattern[length])
            found = memmem(text + pos, size - pos, pattern, length);
        else
            found = strcmp(text + size - length, pattern) == 0 ? text + size - length : NULL;
        if (!found)
            return false;
        if (out) {
            assert(out->count < LIMIT_GLOB_STARS);
            out->spans[out->count].start = pos;
            out->spans[out->count++].size = (size_t)(found - text) - pos;
        }
        pos = (size_t)(found - text) + length;
        pattern += length;
    }
    return pos == size;
}

bool glob_match(const char *pattern, const char *text)
{
    return glob_capture(pattern, text, NULL);
}
