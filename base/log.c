#include "base/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

/* A line is built on the stack, so that running out of memory can be logged, and is no longer
 * than a pipe writes in one piece. Long values are cut short to leave room for the others. */
enum { LINE_SIZE = 4096, VALUE_SIZE = 1400, FIELD_ROOM = 128 };

struct line {
    char text[LINE_SIZE];
    size_t size;
};

static const char *const LEVEL_NAMES[] = {"info", "warn", "error"};
static bool use_json;

void log_use_json(bool json)
{
    use_json = json;
}

PRINTF_LIKE(2, 3) static void add(struct line *line, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(line->text + line->size, LINE_SIZE - line->size, format, args);
    va_end(args);
    line->size += strlen(line->text + line->size);
}

static void add_escaped(struct line *line, const char *text, bool quoted)
{
    size_t left = strlen(text);
    size_t end = line->size + VALUE_SIZE;

    add(line, "%s", quoted ? "\"" : "");
    while (left > 0 && line->size < end && line->size < LINE_SIZE - FIELD_ROOM / 2) {
        size_t size = text_utf8_length(text, left);
        unsigned char first = (unsigned char)*text;

        if (size == 0 || first < ' ' || first == 0x7f) {
            add(line, "\\u%04x", size ? first : 0xfffdU);
            size = 1;
        } else {
            if (quoted && (first == '"' || first == '\\'))
                line->text[line->size++] = '\\';
            memcpy(line->text + line->size, text, size);
            line->size += size;
        }
        text += size;
        left -= size;
    }
    add(line, "%s%s", left ? "..." : "", quoted ? "\"" : "");
}

static void add_field(struct line *line, const struct log_field *field)
{
    if (line->size > LINE_SIZE - FIELD_ROOM)
        return;
    add(line, use_json ? ",\"%s\":" : " %s=", field->key);
    if (field->text)
        add_escaped(line, field->text, use_json || !*field->text || strpbrk(field->text, " \"\\"));
    else
        add(line, "%" PRId64, field->number);
}

void log_event(enum log_level level, const char *message, const struct log_field *fields,
               size_t count)
{
    char time[CLOCK_TEXT_SIZE];
    struct line line;

    line.size = 0;
    add(&line, use_json ? "{\"time\":\"%s\",\"level\":\"%s\",\"message\":" : "%s %s ",
        clock_text(clock_now_ms(), time), LEVEL_NAMES[level]);
    add_escaped(&line, message, use_json);
    for (size_t i = 0; i < count; i++)
        add_field(&line, &fields[i]);
    add(&line, "%s\n", use_json ? "}" : "");

    /* A log that cannot be written has nowhere to say so. */
    ssize_t written = write(STDERR_FILENO, line.text, line.size);

    (void)written;
}

void log_message(enum log_level level, const char *format, ...)
{
    char message[VALUE_SIZE];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    log_event(level, message, NULL, 0);
}
