/* Where the bytes of large blobs live: immutable objects under keys that are never reused.
 * A back end embeds `struct object_store` first in its own state. Threads share it. */
#ifndef STORAGE_BLOBS_OBJECTS_H
#define STORAGE_BLOBS_OBJECTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "storage/blobs/key.h"

struct object_store {
    const struct object_ops *ops;
    unsigned transfers; /* How many reads, and how many writes, are worth having in flight. */
    size_t max_mapped;  /* How many objects the reader may keep mapped while nobody uses them. */
};

/* An object between `put` and `sync`. */
struct object_write {
    char key[OBJECT_KEY_SIZE];
    bool encoded; /* The bytes are compressed, so the digest in the key is not theirs. */
    int fd;       /* The back end's own. */
    struct object_write *next;
};

struct object_map {
    struct bytes bytes;
    uint64_t identity[3]; /* The back end's own, for `unchanged`. */
    void *copy;           /* The cached copy that this map pins, if there is one. */
};

/* The one text that is kept beside the objects and rewritten (see storage/soundness.h). */
struct witness {
    const char *store_id;
    char text[64];
};

struct listed_object {
    const char *key;
    uint64_t size;
    int64_t written_at; /* In milliseconds since the epoch. */
};

typedef int object_fn(const struct listed_object *object, void *context, struct error *err);

struct object_ops {
    void (*free)(struct object_store *store);
    int (*ready)(struct object_store *store, struct error *err);
    /* INT64_MAX if there is no bound. */
    int (*free_bytes)(struct object_store *store, uint64_t *out, struct error *err);

    /* Writes an object under write->key. After a success the write goes to `sync` exactly once;
     * after a failure the object may exist, whole or not. */
    int (*put)(struct object_store *store, struct object_write *write, struct bytes bytes,
               struct error *err);
    /* Makes a list of writes durable, and ends them even if it fails. NULL if `put` is enough. */
    int (*sync)(struct object_store *store, struct object_write *writes, struct error *err);

    /* Brings an object into memory; one that is missing or has another size is ERROR_DAMAGED.
     * The caller checks the bytes. If they are wrong it asks once more, with `fresh`, which must
     * pass by and drop every cached copy. Scrub always asks so. */
    int (*map)(struct object_store *store, const char *key, size_t size, bool fresh,
               struct object_map *out, struct error *err);
    void (*unmap)(struct object_store *store, struct object_map *map);
    /* Asked before each use of a map that was checked earlier, so it must be cheap. */
    bool (*unchanged)(struct object_store *store, const char *key, const struct object_map *map);
    /* Whether an upload may count on the object instead of writing its own: ERROR_DAMAGED if not.
     * NULL if reading the object is cheap enough to find that out. */
    int (*confirm)(struct object_store *store, const char *key, struct bytes expected,
                   struct error *err);

    /* A key that does not exist is no error. */
    int (*remove)(struct object_store *store, const char *key, struct error *err);
    /* Whether a removed object was seen to go on taking space. NULL if none ever does. */
    bool (*keeps_removed)(struct object_store *store);
    /* Calls `each` for every object, in any order, until it fails. */
    int (*list)(struct object_store *store, object_fn *each, void *context, struct error *err);

    /* Reading fills a zeroed text, or is ERROR_NOT_FOUND. Writing is durable. */
    int (*read_witness)(struct object_store *store, struct witness *witness, struct error *err);
    int (*write_witness)(struct object_store *store, const struct witness *witness,
                         struct error *err);
};

#endif
