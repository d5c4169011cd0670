/* The files of a data folder that holds the store as it was at one moment.
 * While a snapshot is open, the collector removes no object. One thread uses it at a time. */
#ifndef STORAGE_SNAPSHOT_H
#define STORAGE_SNAPSHOT_H

#include <stddef.h>
#include <stdint.h>

#include "storage/storage.h"

enum { SNAPSHOT_PATH_SIZE = 128 };

struct snapshot;

struct snapshot_file {
    char path[SNAPSHOT_PATH_SIZE];
    uint64_t size;
};

/* `since` is NULL, or the mark of an earlier snapshot, whose objects are then left out. So are
 * objects that are known to be damaged. The disk needs room for a copy of the index.
 * The caller ends *out with snapshot_close, which accepts NULL. */
int snapshot_open(struct storage *storage, const char *since, struct snapshot **out,
                  struct error *err);
void snapshot_close(struct snapshot *snapshot);

const char *snapshot_mark(const struct snapshot *snapshot);
/* How many blobs that a version uses are known to be damaged, whether older than `since` or not. */
size_t snapshot_damaged_count(const struct snapshot *snapshot);
/* The index comes last, so that a copy that was cut short cannot pass for a whole one. */
size_t snapshot_file_count(const struct snapshot *snapshot);
int snapshot_describe(struct snapshot *snapshot, size_t file, struct snapshot_file *out,
                      struct error *err);
/* ERROR_DAMAGED if the file is an object that is missing or has wrong bytes. */
int snapshot_check(struct snapshot *snapshot, size_t file, struct error *err);
/* Copies bytes that lie inside the file. An object is checked before its first byte is given. */
int snapshot_read(struct snapshot *snapshot, size_t file, uint64_t offset, void *out, size_t size,
                  struct error *err);

#endif
