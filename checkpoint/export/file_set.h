/* A folder of files that are made on demand. It remembers each file's size and identity and how to
 * open it, so a folder of 4,096 ranks holds one rank's plan at a time. */
#ifndef CHECKPOINT_EXPORT_FILE_SET_H
#define CHECKPOINT_EXPORT_FILE_SET_H

#include <jansson.h>

#include "checkpoint/export/byte_source.h"
#include "checkpoint/plan/tensor_set.h"

/* Gives the same bytes each time that it is called with one `what`. */
typedef int file_set_open_fn(const struct view_inputs *inputs, const void *what,
                             struct byte_source **out, struct error *err);

struct file_set_entry {
    const char *path;
    uint64_t size;
    struct digest identity;
    file_set_open_fn *open;
    const void *what;
};

/* A folder that is zeroed but for its recipe is empty. */
struct file_set {
    const struct view_inputs *inputs;
    struct file_set_entry *files;
    size_t count, capacity;
    struct tensor_set whole; /* The model that a pack deals out to its files. */
    struct arena arena;
};

void file_set_release(struct file_set *folder);

/* Opens the file once, to measure it. `path` and `what` are borrowed; a NULL path, as a failed
 * arena_format gives, is a failure that is already in `err`. */
int file_set_add(struct file_set *folder, const char *path, file_set_open_fn *open,
                 const void *what, struct error *err);
int file_set_add_original(struct file_set *folder, const char *path, const struct file_row *file,
                          struct error *err);
/* Adds the index of a folder of shards: `weight_map`, which it takes over, and the tensors' size.
 */
int file_set_add_index(struct file_set *folder, const char *path, json_t *weight_map,
                       uint64_t total_size, struct error *err);
/* Takes over `document`. */
int file_set_add_json(struct file_set *folder, const char *path, json_t *document,
                      struct error *err);

int file_set_open_file(const struct file_set *folder, const struct file_set_entry *file,
                       struct byte_source **out, struct error *err);

#endif
