/* Errors that travel upwards: a kind, a stable code and a message for the user.
 *
 * A message names the file or tensor, the cause and the way out. It may hold any bytes a user
 * sent, so whoever prints it escapes it. An error owns no memory. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include "base/error_codes.h"

#define PRINTF_LIKE(format_arg, first_arg) __attribute__((format(printf, format_arg, first_arg)))

enum error_kind {
    ERROR_NONE,
    ERROR_BAD_REQUEST,  /* A parameter or name makes no sense. */
    ERROR_UNAUTHORIZED, /* No valid credentials. */
    ERROR_FORBIDDEN,    /* The credentials or the key do not open this. */
    ERROR_NOT_FOUND,
    ERROR_CONFLICT,    /* Incomplete, ambiguous, or at odds with what is stored. */
    ERROR_TOO_LARGE,   /* Past a stated limit. */
    ERROR_BAD_FORMAT,  /* A file or document is malformed. */
    ERROR_IMPOSSIBLE,  /* A well-formed request for a cut or a file that cannot exist. */
    ERROR_UNAVAILABLE, /* Busy, or a back end is away; the same request may work later. */
    ERROR_NO_SPACE,
    ERROR_NO_MEMORY,
    ERROR_IO,
    ERROR_DAMAGED, /* Stored bytes are missing or fail their checksum. */
};

#define ERROR_CODE_ENUM(name, text, kind) CODE_##name,
enum error_code { CODE_NONE, ERROR_CODES(ERROR_CODE_ENUM) CODE_COUNT };

enum { ERROR_MESSAGE_SIZE = 1024 };

struct error {
    enum error_kind kind;
    enum error_code code;
    char message[ERROR_MESSAGE_SIZE];
};

/* The code as clients see it. */
const char *error_code_text(enum error_code code);
/* The code that has the kind's own name. */
enum error_code error_code_of(enum error_kind kind);
/* Gives the error another code, with that code's kind, and keeps its message. */
void error_recode(struct error *err, enum error_code code);

void error_record(struct error *err, enum error_code code, const char *format, ...)
    PRINTF_LIKE(3, 4);
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
void error_record_errno(struct error *err, int number, const char *format, ...) PRINTF_LIKE(3, 4);

static inline int error_failure(void)
{
    return -1;
}

/* These are macros so that the compiler and the analyser see that each one yields -1. */

/* error_set(err, kind, format, ...) records a cause under the kind's own code. */
#define error_set(err, kind, ...)                                                                  \
    (error_record(err, error_code_of(kind), __VA_ARGS__), error_failure())
/* error_set_code(err, code, format, ...) records a cause under a more exact code. */
#define error_set_code(...) (error_record(__VA_ARGS__), error_failure())
/* error_wrap(err, format, ...) keeps the kind and code, and puts "context: " in front. */
#define error_wrap(...) (error_prefix(__VA_ARGS__), error_failure())
/* error_set_errno(err, errno, format, ...) picks ERROR_NO_SPACE, ERROR_NO_MEMORY, ERROR_IO or,
 * for want of descriptors, ERROR_UNAVAILABLE. */
#define error_set_errno(...) (error_record_errno(__VA_ARGS__), error_failure())
#define error_no_memory(err) error_set(err, ERROR_NO_MEMORY, "out of memory")

#endif
