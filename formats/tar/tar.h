/* Tar archives: a push parser for the ustar, GNU, PAX and v7 forms, and a header writer. */
#ifndef FORMATS_TAR_TAR_H
#define FORMATS_TAR_TAR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

enum {
    TAR_BLOCK_SIZE = 512,
    TAR_END_SIZE = 2 * TAR_BLOCK_SIZE, /* An archive ends with this many zero bytes. */
};

/* Paths are relative, not empty, at most LIMIT_PATH bytes, and have no empty, "." or ".." part.
 * They last for the call, and may hold any other bytes. Directories raise no event. A callback that
 * fails ends the parse with its own error. */
struct tar_sink {
    void *context;
    int (*begin)(void *context, const char *path, uint64_t size, struct error *err);
    int (*data)(void *context, struct bytes bytes, struct error *err); /* Never empty. */
    int (*end)(void *context, struct error *err);
    /* A hard link: `path` has the bytes of `target`, which a sound archive held earlier. */
    int (*link)(void *context, const char *path, const char *target, struct error *err);
};

struct tar_parser;

/* The sink is copied. The caller ends *out with tar_parser_free, which accepts NULL. */
int tar_parser_new(const struct tar_sink *sink, struct tar_parser **out, struct error *err);
/* A symbolic link, a device, a sparse file, an absolute path, "..", or anything but zeros after the
 * end marker is ERROR_BAD_FORMAT. After a failure only tar_parser_free is allowed. */
int tar_parser_push(struct tar_parser *parser, struct bytes input, struct error *err);
/* Fails unless the end marker was seen. */
int tar_parser_finish(struct tar_parser *parser, struct error *err);
void tar_parser_free(struct tar_parser *parser);

/* Whether the block's checksum is that of a member's header. */
bool tar_is_header(const uint8_t block[TAR_BLOCK_SIZE]);

/* Appends the header of a regular file, with PAX records where the path or the size needs them.
 * `mtime` is in seconds. The file's bytes follow, then tar_padding(size) zero bytes. */
int tar_header(struct buffer *out, const char *path, uint64_t size, uint64_t mtime, unsigned mode,
               struct error *err);
size_t tar_padding(uint64_t size);

#endif
