#include "storage/s3/xml.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"

static bool skip_past(struct bytes *within, const char *opening, const char *name,
                      struct bytes *before)
{
    char tag[64];
    size_t size = (size_t)snprintf(tag, sizeof tag, "%s%s>", opening, name);
    const uint8_t *found = within->size ? memmem(within->data, within->size, tag, size) : NULL;

    if (!found)
        return false;
    *before = (struct bytes){within->data, (size_t)(found - within->data)};
    *within = (struct bytes){found + size, within->size - before->size - size};
    return true;
}

bool xml_next(struct bytes *within, const char *name, struct bytes *content)
{
    return skip_past(within, "<", name, content) && skip_past(within, "</", name, content);
}

/* Returns the number of bytes that the character took. */
static size_t unescape(const uint8_t *text, size_t left, char *out)
{
    static const char *const ENTITIES[][2] = {
        {"&amp;", "&"},  {"&lt;", "<"},   {"&gt;", ">"},  {"&quot;", "\""},
        {"&apos;", "'"}, {"&#34;", "\""}, {"&#39;", "'"},
    };

    for (size_t i = 0; *text == '&' && i < COUNT_OF(ENTITIES); i++) {
        size_t size = strlen(ENTITIES[i][0]);

        if (size <= left && memcmp(text, ENTITIES[i][0], size) == 0) {
            *out = ENTITIES[i][1][0];
            return size;
        }
    }
    *out = (char)*text;
    return 1;
}

bool xml_text(struct bytes within, const char *name, char *out, size_t room)
{
    struct bytes content;
    size_t pos = 0, used = 0;

    out[0] = 0;
    if (!xml_next(&within, name, &content))
        return false;
    while (pos < content.size && used + 1 < room)
        pos += unescape(content.data + pos, content.size - pos, &out[used++]);
    out[used] = 0;
    return pos == content.size;
}
