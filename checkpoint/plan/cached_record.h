/* The decoded records of whole files, in the store's cache. */
#ifndef CHECKPOINT_PLAN_CACHED_RECORD_H
#define CHECKPOINT_PLAN_CACHED_RECORD_H

#include "base/cache.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/store.h"
#include "storage/index/files.h"

struct cached_record {
    struct file_record *record;
    struct cached cached;
};

/* Reads only the row's seq, digest and format. The caller ends *out with cached_record_close,
 * which accepts NULL. */
int cached_record_open(struct store *store, const struct file_row *file, struct cached_record **out,
                       struct error *err);
void cached_record_close(struct cached_record *record);

#endif
