/* What the writers of tensors start from: a source that is a byte plan of a tensor set. */
#ifndef CHECKPOINT_EXPORT_PLANNED_FILE_H
#define CHECKPOINT_EXPORT_PLANNED_FILE_H

#include "checkpoint/export/byte_source.h"
#include "checkpoint/plan/byte_plan.h"
#include "checkpoint/plan/tensor_set.h"

struct planned_file {
    struct byte_source source;
    const struct tensor_set *set;
    struct byte_plan plan;
};

/* A file with an empty plan, which retains the set and has checked each of its tensors. The caller
 * ends it by closing its source. */
int planned_file_new(const struct tensor_set *set, struct planned_file **out, struct error *err);
/* Sets the size and the identity once the plan is whole. */
void planned_file_finish(struct planned_file *file);

/* A source that is made from another while it is read: by filling in a checksum, or encrypting. */
struct wrapped_file {
    struct byte_source source;
    const struct byte_source *inner;
};

struct wrapped_reader {
    struct byte_reader reader;
    struct byte_reader *inner;
};

/* Allocates `size` zeroed bytes that start with a wrapped_file, which retains `inner` and has its
 * size and identity. `inner` is new, and is not shared with another thread or a cache. */
void *wrapped_file_new(const struct byte_source_ops *ops, size_t size,
                       const struct byte_source *inner, struct error *err);
/* Operations for such a source, or for its own to call. The last reads the inner source as it is.
 */
int wrapped_file_start(struct byte_reader *reader, struct error *err);
void wrapped_file_stop(struct byte_reader *reader);
void wrapped_file_release(struct byte_source *source);
int wrapped_file_read(struct byte_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                      struct error *err);

#endif
