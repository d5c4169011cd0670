#include "server/units.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/checked.h"
#include "base/text.h"

static const char DIGITS[] = "0123456789";

/* A decimal number, as numerator / denominator. */
struct decimal {
    uint64_t numerator, denominator;
};

static bool take_decimal(const char **text, struct decimal *out)
{
    size_t digits = strspn(*text, DIGITS);
    const char *at = *text + digits;

    out->denominator = 1;
    if (!text_parse_u64(*text, digits, &out->numerator))
        return false;
    if (*at == '.' && isdigit((unsigned char)at[1])) {
        for (at++; isdigit((unsigned char)*at); at++)
            if (!checked_mul(out->numerator, 10, &out->numerator) ||
                !checked_add(out->numerator, (uint64_t)(*at - '0'), &out->numerator) ||
                !checked_mul(out->denominator, 10, &out->denominator))
                return false;
    }
    *text = at;
    return true;
}

static bool scale(struct decimal number, uint64_t unit, uint64_t *out)
{
    if (!checked_mul(number.numerator, unit, out))
        return false;
    *out /= number.denominator;
    return *out <= INT64_MAX;
}

bool units_parse_size(const char *text, uint64_t *bytes)
{
    static const char PREFIXES[] = "KMGTP";
    struct decimal number;
    uint64_t unit = 1;

    if (!take_decimal(&text, &number))
        return false;
    const char *prefix = *text ? strchr(PREFIXES, toupper((unsigned char)*text)) : NULL;

    if (prefix) {
        unit <<= 10 * (prefix - PREFIXES + 1);
        text += text[1] == 'i' ? 2 : 1;
    }
    return (!*text || !strcasecmp(text, "B")) && scale(number, unit, bytes);
}

static uint64_t take_time_unit(const char **text)
{
    static const struct {
        const char *name;
        uint64_t ms;
    } UNITS[] = {{"ms", 1}, {"s", 1000}, {"m", 60000}, {"h", 3600000}, {"d", 86400000}};

    for (size_t i = 0; i < COUNT_OF(UNITS); i++) {
        if (text_starts_with(*text, UNITS[i].name)) {
            *text += strlen(UNITS[i].name);
            return UNITS[i].ms;
        }
    }
    return 0;
}

bool units_parse_duration(const char *text, int64_t *ms)
{
    uint64_t total = 0;

    do {
        struct decimal number;
        uint64_t part = 0;

        if (!take_decimal(&text, &number))
            return false;
        uint64_t unit = take_time_unit(&text);

        /* Half of the range is left, so that adding the span to a time cannot overflow. */
        if (!unit || !scale(number, unit, &part) || (total += part) > INT64_MAX / 2)
            return false;
    } while (*text);
    *ms = (int64_t)total;
    return true;
}
