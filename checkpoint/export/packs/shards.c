#include "checkpoint/export/packs/shards.h"

#include "base/json.h"
#include "base/text.h"
#include "checkpoint/export/files/files.h"

int shards_open_whole(struct file_set *folder, struct error *err)
{
    const struct tensor_set *shared;

    if (tensor_set_open(folder->inputs, RANK_NONE, &shared, err) < 0)
        return -1;

    int rc = tensor_set_derive(shared, &folder->whole, err);

    tensor_set_close(shared);
    return rc;
}

int shards_grow(struct file_set *folder, struct shard_list *shards, struct error *err)
{
    if (arena_reserve(&folder->arena, &shards->items, &shards->capacity, shards->count + 1,
                      sizeof *shards->items, err) < 0)
        return -1;
    shards->items[shards->count++] = (struct shard){.whole = folder->whole};
    return 0;
}

int shards_put(struct file_set *folder, struct shard *shard, const struct named_expr *tensor,
               struct error *err)
{
    if (arena_reserve(&folder->arena, &shard->tensors, &shard->capacity, shard->count + 1,
                      sizeof(const struct named_expr *), err) < 0)
        return -1;
    shard->tensors[shard->count++] = tensor;
    shard->bytes += tensor->expr->type.dtype == DTYPE_STR ? 0 : tensor->expr->type.bytes;
    return 0;
}

static int build_shard(const struct view_inputs *inputs, const void *what,
                       const struct byte_source **out, struct error *err)
{
    const struct shard *shard = what;
    struct named_expr *tensors;
    struct tensor_set *set;
    int rc = -1;

    if (tensor_set_derive(shard->whole, &set, err) < 0)
        return -1;
    tensors = arena_alloc(&set->arena, shard->count, sizeof *tensors, err);
    if (tensors) {
        for (size_t i = 0; i < shard->count; i++)
            tensors[i] = *shard->tensors[i];
        named_expr_sort(tensors, shard->count);
        set->tensors = tensors;
        set->count = shard->count;
        rc = weights_file_new(inputs, set, VIEW_SAFETENSORS, out, err);
    }
    tensor_set_close(set);
    return rc;
}

int shards_publish(struct file_set *folder, const struct shard_list *shards, const char *index_path,
                   struct error *err)
{
    uint64_t total = 0;

    for (const struct shard *shard = shards->items; shard < shards->items + shards->count;
         shard++) {
        if (file_set_add(folder, shard->path, build_shard, shard, err) < 0)
            return -1;
        total += shard->bytes;
    }
    if (!index_path)
        return 0;

    json_t *weight_map = json_object(), *index = json_object();

    for (const struct shard *shard = shards->items; shard < shards->items + shards->count;
         shard++) {
        for (size_t i = 0; i < shard->count; i++) {
            if (shard->tensors[i]->expr->type.dtype != DTYPE_STR)
                json_put(&weight_map, shard->tensors[i]->name,
                         json_string(text_base_name(shard->path)));
        }
    }
    json_put(&index, "metadata", json_pack("{sI}", "total_size", (json_int_t)total));
    json_put(&index, "weight_map", weight_map);
    return file_set_add_json(folder, index_path, index, err);
}
