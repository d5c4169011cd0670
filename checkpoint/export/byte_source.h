/* Bytes of a known size that can be read at any offset: what a view serves, and what each file of
 * a folder is.
 *
 * A source never changes. It is counted by reference and holds no lease and no key, so all requests
 * may share it through the cache. Each reads it with a reader of its own, which one thread uses at
 * a time. Implementations make these structs their first member. */
#ifndef CHECKPOINT_EXPORT_BYTE_SOURCE_H
#define CHECKPOINT_EXPORT_BYTE_SOURCE_H

#include "base/buffer.h"
#include "base/cache.h"
#include "base/digest.h"
#include "checkpoint/plan/inputs.h"
#include "storage/index/files.h"

struct byte_source;

struct byte_reader {
    const struct byte_source *source;
    const struct view_inputs *inputs;
    uint64_t end; /* Read-ahead stops here. It starts as the size, and the caller may lower it. */
};

struct byte_source_ops {
    size_t reader_size; /* A reader starts as that many zeroed bytes. */
    /* `start` and `stop` may be NULL. `stop` is called even if `start` failed. */
    int (*start)(struct byte_reader *reader, struct error *err);
    int (*read)(struct byte_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                struct error *err);
    void (*stop)(struct byte_reader *reader);
    /* Ends what the source owns, under the rules of a cached value's `destroy`. It may be NULL. */
    void (*release)(struct byte_source *source);
};

struct byte_source {
    const struct byte_source_ops *ops;
    uint64_t size;
    /* Equal identities mean equal bytes. Each is a hash of the compiled plan, not of the request,
     * so a later build that writes a view differently also names it differently. */
    struct digest identity;
    struct cached cached;
};

/* Allocates `size` zeroed bytes that start with a source. */
void *byte_source_new(const struct byte_source_ops *ops, size_t size, struct error *err);
const struct byte_source *byte_source_retain(const struct byte_source *source);
/* Accepts NULL. */
void byte_source_close(const struct byte_source *source);

/* Makes a new source. Equal `inputs` and `what` give equal bytes. */
typedef int byte_source_build(const struct view_inputs *inputs, const void *what,
                              const struct byte_source **out, struct error *err);

/* The source that the cache has under `key`, built if need be. */
int byte_source_open(const struct view_inputs *inputs, const struct digest *key,
                     byte_source_build *build, const void *what, const struct byte_source **out,
                     struct error *err);
/* Copies the bytes. */
int byte_source_new_literal(struct bytes bytes, const struct byte_source **out, struct error *err);
/* A file as it was uploaded. Its record is fetched by the first read. */
int byte_source_new_original(const struct file_row *file, const struct byte_source **out,
                             struct error *err);

/* Retains the source and borrows the inputs, which hold the lease and the keys. The caller ends
 * *out with byte_reader_close, which accepts NULL. */
int byte_reader_open(const struct byte_source *source, const struct view_inputs *inputs,
                     struct byte_reader **out, struct error *err);
void byte_reader_close(struct byte_reader *reader);
/* The range must lie inside the source. */
int byte_reader_read(struct byte_reader *reader, uint64_t offset, void *out, size_t size,
                     struct error *err);

typedef void byte_reader_visitor(void *context, struct bytes block);

/* Reads a range in order, wherever the reader's `end` is, and shows each block to `visit`. */
int byte_reader_scan(struct byte_reader *reader, uint64_t offset, uint64_t size,
                     byte_reader_visitor *visit, void *context, struct error *err);

#endif
