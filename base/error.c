#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define CODE_ROW(name, text, kind) [CODE_##name] = {text, ERROR_##kind},
static const struct {
    const char *text;
    enum error_kind kind;
} CODES[] = {[CODE_NONE] = {"none", ERROR_NONE}, ERROR_CODES(CODE_ROW)};

const char *error_code_text(enum error_code code)
{
    return CODES[code].text;
}

/* A kind's own code is the first of that kind. */
enum error_code error_code_of(enum error_kind kind)
{
    enum error_code code = CODE_NONE;

    while (CODES[code].kind != kind)
        code++;
    return code;
}

void error_recode(struct error *err, enum error_code code)
{
    err->kind = CODES[code].kind;
    err->code = code;
}

/* A message begins with what failed and ends with the way out, so one that is too long, through
 * a user's long name, loses its middle. */
static void set_message(struct error *err, const char *text)
{
    static const char GAP[] = " ... ";
    size_t size = strlen(text);
    size_t half = (sizeof err->message - sizeof GAP) / 2;

    if (size < sizeof err->message) {
        memcpy(err->message, text, size + 1);
        return;
    }
    memcpy(err->message, text, half);
    memcpy(err->message + half, GAP, sizeof GAP - 1);
    memcpy(err->message + half + sizeof GAP - 1, text + size - half, half + 1);
}

/* The arguments may point into err->message, so the text is put together elsewhere first. */
static void compose(struct error *err, const char *cause, const char *format, va_list args)
{
    char text[16 * ERROR_MESSAGE_SIZE];
    size_t used;

    vsnprintf(text, sizeof text - ERROR_MESSAGE_SIZE - 2, format, args);
    used = strlen(text);
    if (*cause)
        snprintf(text + used, sizeof text - used, ": %s", cause);
    set_message(err, text);
}

void error_record(struct error *err, enum error_code code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, "", format, args);
    va_end(args);
    error_recode(err, code);
}

void error_prefix(struct error *err, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, err->message, format, args);
    va_end(args);
}

void error_record_errno(struct error *err, int number, const char *format, ...)
{
    char room[128];
    va_list args;

    va_start(args, format);
    compose(err, strerror_r(number, room, sizeof room), format, args);
    va_end(args);
    if (number == ENOSPC || number == EDQUOT)
        error_recode(err, CODE_NO_SPACE);
    else if (number == EMFILE || number == ENFILE)
        error_recode(err, CODE_UNAVAILABLE);
    else
        error_recode(err, number == ENOMEM ? CODE_NO_MEMORY : CODE_IO);
}
