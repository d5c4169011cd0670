#include "api/http/conditions.h"

#include <string.h>
#include <strings.h>

#include "base/checked.h"
#include "base/precondition.h"
#include "base/text.h"

static const char SPACE[] = " \t";
static const char UNIT[] = "bytes=";

/* False if there are no digits. A number past 64 bits is past the end of any file. */
static bool take_number(const char **text, uint64_t *out)
{
    size_t digits = strspn(*text, "0123456789");

    if (digits > 0 && !text_parse_u64(*text, digits, out))
        *out = UINT64_MAX;
    *text += digits;
    return digits > 0;
}

/* Reads "A-B", "A-" or "-N". The start may lie past the end. */
static bool parse_range(const char *text, uint64_t size, uint64_t *start, uint64_t *end)
{
    uint64_t first = 0, last = UINT64_MAX;

    text += strspn(text, SPACE);
    bool has_first = take_number(&text, &first);

    if (*text++ != '-')
        return false;
    bool has_last = take_number(&text, &last);

    if (text[strspn(text, SPACE)] || (!has_first && !has_last) || last < first)
        return false;
    *start = has_first ? first : size - min_u64(last, size);
    *end = has_first && last < size ? last + 1 : size;
    return true;
}

static struct verdict judge_range(const char *text, uint64_t size, bool pinned)
{
    uint64_t start = 0, end = 0;

    if (!parse_range(text, size, &start, &end))
        return (struct verdict){OUTCOME_UNSATISFIABLE, 0, size};
    /* This comes first because curl takes 416 to mean that its file is complete. */
    if (start > 0 && !pinned)
        return (struct verdict){OUTCOME_UNPINNED, 0, size};
    if (start >= size)
        return (struct verdict){OUTCOME_UNSATISFIABLE, 0, size};
    return (struct verdict){OUTCOME_PART, start, end - start};
}

bool conditions_resume_blindly(const struct conditions *conditions)
{
    const char *text = conditions->range;
    uint64_t first = 0;

    if (!text || strncasecmp(text, UNIT, strlen(UNIT)) != 0 || conditions->if_range ||
        (conditions->if_match && !precondition_is_star(conditions->if_match)))
        return false;
    text += strlen(UNIT);
    text += strspn(text, SPACE);
    return take_number(&text, &first) && first > 0 && *text == '-' &&
           !text[1 + strspn(text + 1, SPACE)];
}

struct verdict conditions_judge(const struct conditions *conditions, const char *etag,
                                uint64_t size, bool moving)
{
    const char *range = conditions->range;
    const char *unwanted = conditions->if_none_match;
    const char *wanted = conditions->if_match;

    if (wanted && precondition_is_star(wanted))
        wanted = NULL;
    if (wanted && !precondition_lists(wanted, etag, false))
        return (struct verdict){OUTCOME_PRECONDITION_FAILED, 0, size};
    if (unwanted && (precondition_is_star(unwanted) || precondition_lists(unwanted, etag, true)))
        return (struct verdict){OUTCOME_NOT_MODIFIED, 0, size};
    if (!range || !etag || strncasecmp(range, UNIT, strlen(UNIT)) != 0 || strchr(range, ',') ||
        (conditions->if_range && !precondition_lists(conditions->if_range, etag, false)))
        return (struct verdict){OUTCOME_WHOLE, 0, size};
    return judge_range(range + strlen(UNIT), size, !moving || wanted || conditions->if_range);
}
