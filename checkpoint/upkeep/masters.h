/* Finding the F32 tensor of a version that a BF16 tensor was rounded from.
 *
 * Frameworks name masters in many ways, and some only number them. So they are found by their
 * size and by a few of their values. */
#ifndef CHECKPOINT_UPKEEP_MASTERS_H
#define CHECKPOINT_UPKEEP_MASTERS_H

#include "base/table.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/store.h"
#include "storage/index/files.h"

struct master {
    uint64_t bytes;
    const struct file_blob *blobs;
    size_t blob_count;
};

/* Set the first three fields and leave the rest zero. It reads nothing until it is first asked. */
struct masters {
    struct store *store;
    const struct file_row *files; /* Those of the version that hold weights; borrowed. */
    size_t file_count;

    bool loaded;
    struct master *items;
    size_t count, capacity;
    struct table by_sample;
    struct arena arena;
};

/* *out is NULL unless the piece is BF16 and seems to have a master. */
int masters_find(struct masters *masters, const struct file_record *record,
                 const struct piece *piece, const struct master **out, struct error *err);
void masters_release(struct masters *masters);

#endif
