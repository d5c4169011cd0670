/* A whole model, dealt out to safetensors files. Everything here lives in the folder's arena. */
#ifndef CHECKPOINT_EXPORT_PACKS_SHARDS_H
#define CHECKPOINT_EXPORT_PACKS_SHARDS_H

#include "checkpoint/export/file_set.h"

/* Some of the tensors of the folder's `whole`. */
struct shard {
    const char *path;
    const struct tensor_set *whole;
    const struct named_expr **tensors;
    size_t count, capacity;
    uint64_t bytes;
};

/* A zeroed list is empty. */
struct shard_list {
    struct shard *items;
    size_t count, capacity;
};

/* Sets the folder's `whole` to the view's tensors. The inputs are prepared. */
int shards_open_whole(struct file_set *folder, struct error *err);

/* Adds an empty shard, which may move the others. */
int shards_grow(struct file_set *folder, struct shard_list *shards, struct error *err);
int shards_put(struct file_set *folder, struct shard *shard, const struct named_expr *tensor,
               struct error *err);
/* Adds the shards to the folder, and their index unless `index_path` is NULL. The index lies in
 * the same folder as they do. A shard's NULL path is a failure that is already in `err`. */
int shards_publish(struct file_set *folder, const struct shard_list *shards, const char *index_path,
                   struct error *err);

#endif
