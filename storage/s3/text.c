#include "storage/s3/text.h"

#include <ctype.h>
#include <string.h>

#include "base/digest.h"

int s3_escape(struct buffer *out, const char *text, bool is_path, struct error *err)
{
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        bool plain = isalnum(byte) || strchr("-._~", byte) || (is_path && byte == '/');

        if ((plain ? buffer_append(out, text, 1, err) : buffer_printf(out, err, "%%%02X", byte)) <
            0)
            return -1;
    }
    return 0;
}

void s3_unescape(char *text)
{
    char *out = text;

    for (; *text; text++, out++) {
        char hex[3] = "";

        *out = *text;
        if (*text == '+')
            *out = ' ';
        else if (*text == '%' && hex_decode(strncat(hex, text + 1, 2), out, 1))
            text += 2;
    }
    *out = 0;
}

int s3_add_parameter(struct buffer *out, const char *name, const char *value, struct error *err)
{
    if (!*value)
        return 0;
    if (buffer_printf(out, err, "%s%s=", out->size ? "&" : "", name) < 0)
        return -1;
    return s3_escape(out, value, false, err);
}

bool s3_parse_time(const char *text, time_t *out)
{
    struct tm parts = {0}, zone = {0};

    text = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (!text)
        return false;
    text += strspn(text, ".0123456789");
    if (*text && strcmp(text, "UTC") != 0 && !strptime(text, "%z", &zone))
        return false;
    *out = timegm(&parts) - zone.tm_gmtoff;
    return true;
}
