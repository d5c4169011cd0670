/* Step and epoch counters, compared between a model's files so that two saves never form one. */
#ifndef CHECKPOINT_COMMIT_COUNTERS_H
#define CHECKPOINT_COMMIT_COUNTERS_H

#include <jansson.h>

#include "base/table.h"
#include "checkpoint/record/file_record.h"

/* What the first file that had each counter said. A zeroed one is ready. */
struct counters {
    struct table by_name;
    struct saved_counter *items;
    size_t count, capacity;
    struct arena arena;
};

/* Refuses, as mixed_steps, a file whose counters differ from those of the files before it. Sets
 * *found if it has any. The path is borrowed until the release. */
int counters_check(struct counters *counters, const char *path, const struct file_record *record,
                   bool *found, struct error *err);
void counters_release(struct counters *counters);

#endif
