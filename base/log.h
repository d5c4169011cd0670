/* One line per event on standard error, as text or as JSON.
 * Control characters and bad UTF-8 are escaped, so a user's text cannot forge a line. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum log_level { LOG_INFO, LOG_WARN, LOG_ERROR };

struct log_field {
    const char *key;
    const char *text; /* NULL if the value is `number`. */
    int64_t number;
};

/* Called before any thread starts. */
void log_use_json(bool json);
void log_message(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);
void log_event(enum log_level level, const char *message, const struct log_field *fields,
               size_t count);

#endif
