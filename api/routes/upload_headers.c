#include "api/routes/upload_headers.h"

#include <openssl/evp.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

int upload_parse_digest(const char *name, const char *header, struct digest *out, struct error *err)
{
    static const char PREFIX[] = "sha-256=:";
    enum { DIGITS = 44 }; /* The base64 of 32 bytes, whose last digit is padding. */
    const char *text = strcasestr(header, PREFIX);
    unsigned char decoded[DIGITS / 4 * 3];

    if (text)
        text += strlen(PREFIX);
    if (!text || strcspn(text, "=") != DIGITS - 1 || !text_starts_with(text + DIGITS - 1, "=:") ||
        EVP_DecodeBlock(decoded, (const unsigned char *)text, DIGITS) != (int)sizeof decoded)
        return error_set(err, ERROR_BAD_REQUEST,
                         "%s must be sha-256=:BASE64:, as from "
                         "`openssl dgst -sha256 -binary FILE | base64`",
                         name);
    memcpy(out->bytes, decoded, DIGEST_SIZE);
    return 0;
}

/* Reads a number and the byte that must follow it. */
static bool take_number(const char **text, char follower, uint64_t *out)
{
    size_t digits = strspn(*text, "0123456789");

    if (!text_parse_u64(*text, digits, out) || (*text)[digits] != follower)
        return false;
    *text += digits + 1;
    return true;
}

int upload_parse_range(const char *header, uint64_t *start, uint64_t *total, struct error *err)
{
    static const char UNIT[] = "bytes ";
    const char *text = strncasecmp(header, UNIT, strlen(UNIT)) ? "" : header + strlen(UNIT);
    uint64_t first = 0, last = 0, size = 0;

    if (!take_number(&text, '-', &first) || !take_number(&text, '/', &last) ||
        !take_number(&text, '\0', &size) || first >= size || last != size - 1 || size > INT64_MAX)
        return error_set(err, ERROR_BAD_REQUEST,
                         "Content-Range must run to the file's end, as bytes A-(T-1)/T; it is "
                         "'%.80s'",
                         header);
    *start = first;
    *total = size;
    return 0;
}
