/* A push parser for a delta: a request body that describes a file as a list of instructions, some
 * of which take their bytes from the files of a base version. docs/deltas.md has the form.
 *
 * It checks the form, and knows nothing of the base. It holds one instruction at a time, which is
 * at most DELTA_WINDOW bytes; literal bytes pass through without a copy. */
#ifndef FORMATS_DELTA_DELTA_H
#define FORMATS_DELTA_DELTA_H

#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/digest.h"

enum { DELTA_WINDOW = 256 << 10 };

/* Other values for some elements of the base's bytes [offset, offset + size). */
struct delta_change {
    uint64_t offset;
    size_t size;    /* Between 1 and DELTA_WINDOW, and a multiple of the width. */
    unsigned width; /* Of an element: 1, 2, 4 or 8. */
    struct bytes gaps, values;
};

/* What a callback gets lasts for the call, and is never empty. A callback that fails ends the parse
 * with its own error. */
struct delta_sink {
    void *context;
    int (*literal)(void *context, struct bytes bytes, struct error *err);
    /* The path has at most LIMIT_PATH bytes, and may hold any but NUL. */
    int (*file)(void *context, const char *path, struct error *err);
    int (*copy)(void *context, uint64_t offset, uint64_t size, struct error *err);
    int (*change)(void *context, const struct delta_change *change, struct error *err);
};

struct delta_parser;

/* The sink is copied. The caller ends *out with delta_parser_free, which accepts NULL. */
int delta_parser_new(const struct delta_sink *sink, struct delta_parser **out, struct error *err);
/* A fault of form is ERROR_BAD_FORMAT. After a failure only delta_parser_free is allowed. */
int delta_parser_push(struct delta_parser *parser, struct bytes input, struct error *err);
/* Fails unless the last instruction was seen, which states the checksum of the whole file. */
int delta_parser_finish(const struct delta_parser *parser, struct wide_checksum *out,
                        struct error *err);
void delta_parser_free(struct delta_parser *parser);

/* Writes the new values into the base's change->size bytes at `window`. It is ERROR_BAD_FORMAT if
 * the gaps lead outside them, or do not name as many elements as there are values. */
int delta_change_apply(const struct delta_change *change, uint8_t *window, struct error *err);

#endif
