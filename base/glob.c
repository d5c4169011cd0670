#include "base/glob.h"

#include <assert.h>
#include <string.h>

#include "base/text.h"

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

bool glob_covers(const char *outer, const char *inner)
{
    /* Only a star of `outer` can match a star of `inner`, and it matches whatever that does. */
    return glob_match(outer, inner);
}

bool glob_overlaps(const char *a, const char *b)
{
    const char *a_star = strrchr(a, '*'), *b_star = strrchr(b, '*');
    size_t a_head = strcspn(a, "*"), b_head = strcspn(b, "*");

    if (!a_star || !b_star)
        return a_star ? glob_match(a, b) : glob_match(b, a);
    /* A text can hold both middles one after the other, so only the ends can disagree. */
    return strncmp(a, b, a_head < b_head ? a_head : b_head) == 0 &&
           (text_ends_with(a, b_star + 1) || text_ends_with(b, a_star + 1));
}

bool glob_match_any(const char *const *patterns, size_t count, const char *text)
{
    for (size_t i = 0; i < count; i++) {
        if (glob_match(patterns[i], text))
            return true;
    }
    return false;
}
