/* A folder of files that are made on demand. It remembers each file's size and identity and how to
 * open it, so a folder of 4,096 ranks holds one rank's plan at a time. */
#ifndef CHECKPOINT_EXPORT_FILE_SET_H
#define CHECKPOINT_EXPORT_FILE_SET_H

#include <jansson.h>

#include "checkpoint/export/byte_source.h"
#include "checkpoint/plan/tensor_set.h"

/* Gives the same bytes each time that it is called with one `what`. */
typedef int folder_open_fn(const struct recipe *recipe, const void *what, struct content **out,
                           struct error *err);

struct folder_file {
    const char *path;
    uint64_t size;
    struct digest identity;
    folder_open_fn *open;
    const void *what;
};

/* A folder that is zeroed but for its recipe is empty. */
struct folder {
    const struct recipe *recipe;
    struct folder_file *files;
    size_t count, capacity;
    struct share whole; /* The model that a pack deals out to its files. */
    struct arena arena;
};

void folder_release(struct folder *folder);

/* Opens the file once, to measure it. `path` and `what` are borrowed; a NULL path, as a failed
 * arena_format gives, is a failure that is already in `err`. */
int folder_add(struct folder *folder, const char *path, folder_open_fn *open, const void *what,
               struct error *err);
int folder_add_original(struct folder *folder, const char *path, const struct file_row *file,
                        struct error *err);
/* Adds the index of a folder of shards: `weight_map`, which it takes over, and the tensors' size.
 */
int folder_add_index(struct folder *folder, const char *path, json_t *weight_map,
                     uint64_t total_size, struct error *err);
/* Takes over `document`. */
int folder_add_json(struct folder *folder, const char *path, json_t *document, struct error *err);

int folder_open_file(const struct folder *folder, const struct folder_file *file,
                     struct content **out, struct error *err);

#endif
