/* Loads the records of many files in order. A thread of its own stays a few records ahead. */
#ifndef CHECKPOINT_RECORD_RECORD_SERIES_H
#define CHECKPOINT_RECORD_RECORD_SERIES_H

#include "checkpoint/record/file_record.h"
#include "checkpoint/store.h"

struct record_series;

/* Borrows `files`. The caller ends *out with record_series_close, which accepts NULL. */
int record_series_open(struct store *store, const int64_t *files, size_t count,
                       struct record_series **out, struct error *err);
/* Fails as file_record_load does. *out is the series' own, and lasts until the next call. */
int record_series_next(struct record_series *series, const struct file_record **out,
                       struct error *err);
void record_series_close(struct record_series *series);

#endif
