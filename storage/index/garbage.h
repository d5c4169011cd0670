/* The collector's transactions. Each index_* call is one, and all of them run on a full disk. */
#ifndef STORAGE_INDEX_GARBAGE_H
#define STORAGE_INDEX_GARBAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "storage/blobs/key.h"

struct index;

/* False once the version is deleted or collected. */
int index_version_is_live(struct index *index, int64_t version, bool *out, struct error *err);

/* Deletes the staged versions of dead processes, and interrupts or drops their arriving files.
 * If `alone`, every process but `owner` is dead; otherwise the table `owners` says. */
int index_end_dead_uploads(struct index *index, const char *owner, bool alone, struct error *err);
/* Deletes the uncommitted versions that were last written before that time. It writes only if
 * there are any. */
int index_expire(struct index *index, int64_t before, int64_t *count, struct error *err);

/* A dropped file or, if `file` is 0, a whole deleted version. */
struct garbage {
    int64_t version, file;
};

/* A zeroed list is ready; `items` is ended with free(). */
struct garbage_list {
    struct garbage *items;
    size_t count, capacity;
};

/* The garbage that no row of `leases` protects. */
int index_garbage_list(struct index *index, struct garbage_list *out, struct error *err);

typedef bool garbage_held_fn(void *context, int64_t version);

/* The bytes that collecting would free, if the versions that `held` names stay. */
int index_garbage_measure(struct index *index, garbage_held_fn *held, void *context, uint64_t *out,
                          struct error *err);
/* Removes a bounded number of rows from the front of `items`, and dooms the objects of blobs that
 * lose their last reference. *done counts the items that are wholly gone. */
int index_garbage_remove(struct index *index, const struct garbage *items, size_t count,
                         size_t *done, uint64_t *freed_bytes, struct error *err);

enum { KEY_BATCH = 128 };

struct key_batch {
    size_t count;
    char keys[KEY_BATCH][OBJECT_KEY_SIZE];
};

/* Forgets the keys in the batch, whose objects the caller has removed, and refills it with more
 * doomed keys. On return even a power cut cannot bring back a row that names one of those. */
int index_doomed_next(struct index *index, struct key_batch *batch, struct error *err);
/* Dooms those of the keys that no blob names. */
int index_doom_orphans(struct index *index, const struct key_batch *batch, struct error *err);
/* Returns some of the index's unused pages to the disk. */
int index_compact(struct index *index, bool *more, struct error *err);

#endif
