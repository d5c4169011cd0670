#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const KIND_CODES[] = {
    [ERROR_NONE] = "none",
    [ERROR_BAD_REQUEST] = "bad_request",
    [ERROR_UNAUTHORIZED] = "unauthorized",
    [ERROR_FORBIDDEN] = "forbidden",
    [ERROR_NOT_FOUND] = "not_found",
    [ERROR_CONFLICT] = "conflict",
    [ERROR_TOO_LARGE] = "too_large",
    [ERROR_BAD_FORMAT] = "bad_format",
    [ERROR_IMPOSSIBLE] = "impossible",
    [ERROR_UNAVAILABLE] = "unavailable",
    [ERROR_NO_SPACE] = "no_space",
    [ERROR_NO_MEMORY] = "no_memory",
    [ERROR_IO] = "io_error",
    [ERROR_DAMAGED] = "damaged",
};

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

void error_record(struct error *err, enum error_kind kind, const char *code, const char *format,
                  ...)
{
    va_list args;

    va_start(args, format);
    compose(err, "", format, args);
    va_end(args);
    err->kind = kind;
    err->code = code ? code : KIND_CODES[kind];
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
        err->kind = ERROR_NO_SPACE;
    else
        err->kind = number == ENOMEM ? ERROR_NO_MEMORY : ERROR_IO;
    err->code = KIND_CODES[err->kind];
}
