/* Bytes of a known size that can be read at any offset: what a view serves, and what each file of
 * a folder is. Implementations make this their first member. One thread uses a content at a time.
 */
#ifndef CHECKPOINT_EXPORT_BYTE_SOURCE_H
#define CHECKPOINT_EXPORT_BYTE_SOURCE_H

#include "base/buffer.h"
#include "base/digest.h"
#include "checkpoint/plan/byte_plan.h"
#include "checkpoint/store.h"
#include "storage/index/files.h"

struct byte_source {
    int (*read)(struct byte_source *content, uint64_t offset, uint8_t *out, size_t size,
                struct error *err);
    void (*close)(struct byte_source *content);
    uint64_t size;
    uint64_t end; /* Read-ahead stops here. It starts as the size, and the reader may lower it. */
    /* Equal identities mean equal bytes. Each is a hash of the compiled plan, not of the request,
     * so a later build that writes a view differently also names it differently. */
    struct digest identity;
};

/* The range must lie inside the content. */
int byte_source_read(struct byte_source *content, uint64_t offset, void *out, size_t size,
                     struct error *err);
/* Accepts NULL. */
void byte_source_close(struct byte_source *content);

typedef void byte_source_visitor(void *context, struct bytes block);

/* Reads a range in order and shows each block to `visit`. */
int byte_source_scan(struct byte_source *content, struct budget *budget, uint64_t offset,
                     uint64_t size, byte_source_visitor *visit, void *context, struct error *err);

/* The bytes are borrowed until the content is closed. */
int byte_source_open_literal(struct bytes bytes, struct byte_source **out, struct error *err);
/* A file as it was uploaded. Its record is loaded by the first read. */
int byte_source_open_original(struct store *store, const struct file_row *file,
                              struct byte_source **out, struct error *err);

#endif
