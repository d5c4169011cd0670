#include "base/precondition.h"

#include <string.h>

#include "base/text.h"

bool precondition_is_star(const char *list)
{
    return *list == '*' && !list[1 + strspn(list + 1, " \t")];
}

/* A tag may come without its quotes, as it does after passing through a shell. */
bool precondition_lists(const char *list, const char *etag, bool weak_counts)
{
    while (etag && *(list += strspn(list, " \t,"))) {
        bool weak = text_starts_with(list, "W/");
        const char *tag = list + (weak ? 2 : 0);
        size_t size = strcspn(tag, " \t,");

        list = tag + size;
        if (size >= 2 && tag[0] == '"' && tag[size - 1] == '"')
            tag++, size -= 2;
        if ((weak_counts || !weak) && size == strlen(etag) && !memcmp(tag, etag, size))
            return true;
    }
    return false;
}

static bool matches(const char *list, const char *etag, bool weak_counts)
{
    return etag && (precondition_is_star(list) || precondition_lists(list, etag, weak_counts));
}

int precondition_check(struct precondition precondition, const char *etag, const char *kind,
                       const char *name, struct error *err)
{
    bool unmatched = precondition.if_match && !matches(precondition.if_match, etag, false);

    if (unmatched && !etag)
        return error_set_code(err, CODE_PRECONDITION_FAILED,
                              "If-Match does not hold, since there is no %s '%s'; nothing was "
                              "changed",
                              kind, name);
    if (unmatched ||
        (precondition.if_none_match && matches(precondition.if_none_match, etag, true)))
        return error_set_code(err, CODE_PRECONDITION_FAILED,
                              "%s does not hold, since the %s '%s' is now \"%s\"; nothing was "
                              "changed",
                              unmatched ? "If-Match" : "If-None-Match", kind, name, etag);
    return 0;
}
