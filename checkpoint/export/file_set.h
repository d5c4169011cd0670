/* A folder of files that are made on demand. It remembers each file's size and identity and how to
 * make it, so a folder of 4,096 ranks need not hold all of their plans.
 *
 * A folder is filled once and then never changes. Requests share it through the cache, so whatever
 * its entries point to must live in its arena or in `whole`, and never in the inputs. */
#ifndef CHECKPOINT_EXPORT_FILE_SET_H
#define CHECKPOINT_EXPORT_FILE_SET_H

#include <jansson.h>

#include "checkpoint/export/byte_source.h"
#include "checkpoint/plan/tensor_set.h"

struct file_set_entry {
    const char *path;
    uint64_t size;
    struct digest identity;
    /* An uploaded file or a document is kept here. For any other this is NULL. */
    const struct byte_source *source;
    byte_source_build *build;
    const void *what;
};

struct file_set {
    struct view_inputs *inputs; /* Those of the request that fills it; NULL afterwards. */
    struct file_set_entry *files;
    size_t count, capacity;
    struct tensor_set *whole; /* Owned: the model that a pack deals out to its files, or NULL. */
    struct arena arena;
    /* The rest is the module's own. */
    struct digest key;
    struct cached cached;
};

typedef int file_set_fill(struct file_set *folder, struct error *err);

/* The folder that `fill` makes of the inputs, from the cache unless the version is open. `kind`
 * names `fill` in the key, which is otherwise inputs_cache_key as the inputs are at this call.
 * The caller ends *out with file_set_close, which accepts NULL. */
int file_set_open(struct view_inputs *inputs, const char *kind, file_set_fill *fill,
                  const struct file_set **out, struct error *err);
const struct file_set *file_set_retain(const struct file_set *folder);
void file_set_close(const struct file_set *folder);

/* Builds the file once, to measure it. It is built again, from a later request's inputs, when it
 * is read. `path` and `what` are borrowed; a NULL path, as a failed arena_format gives, is a
 * failure that is already in `err`. */
int file_set_add(struct file_set *folder, const char *path, byte_source_build *build,
                 const void *what, struct error *err);
/* The path and the row are copied. A file of a .git folder is left out. */
int file_set_add_original(struct file_set *folder, const char *path, const struct file_row *file,
                          struct error *err);
/* The bytes are copied. */
int file_set_add_bytes(struct file_set *folder, const char *path, struct bytes bytes,
                       struct error *err);
/* Takes over `document`. */
int file_set_add_json(struct file_set *folder, const char *path, json_t *document,
                      struct error *err);

/* One of the folder's files, from the cache. `inputs` are those that the folder was opened with. */
int file_set_open_file(const struct file_set *folder, const struct view_inputs *inputs,
                       const struct file_set_entry *file, const struct byte_source **out,
                       struct error *err);

#endif
