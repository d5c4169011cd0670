/* pack=unified: MindSpore's unified safetensors. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "checkpoint/export/packs/packs.h"
#include "checkpoint/export/packs/shards.h"

/* The size that MindSpore aims at itself. */
#define UNIFIED_PART_BYTES (UINT64_C(3) << 30)

static int compare_largest_first(const void *left, const void *right)
{
    struct tensor a = named_expr_tensor(*(const struct named_expr *const *)left);
    struct tensor b = named_expr_tensor(*(const struct named_expr *const *)right);

    return a.bytes == b.bytes ? strcmp(a.name, b.name) : a.bytes > b.bytes ? -1 : 1;
}

/* As MindSpore does: the largest tensor goes first, each into the lightest part. */
static int balance_parts(struct file_set *folder, struct shard_list *parts, struct shard *weights,
                         uint64_t part_bytes, struct error *err)
{
    enum { PARTS_MAX = 4096 };
    uint64_t count = max_u64(div_ceil_u64(weights->bytes, part_bytes), 1);

    if (weights->count == 0)
        return 0;
    while (parts->count < min_u64(min_u64(count, weights->count), PARTS_MAX)) {
        if (shards_grow(folder, parts, err) < 0)
            return -1;
    }
    qsort((void *)weights->tensors, weights->count, sizeof(const struct named_expr *),
          compare_largest_first);
    for (size_t i = 0; i < weights->count; i++) {
        struct shard *lightest = parts->items;

        for (size_t j = 1; j < parts->count; j++)
            lightest = parts->items[j].bytes < lightest->bytes ? &parts->items[j] : lightest;
        if (shards_put(folder, lightest, weights->tensors[i], err) < 0)
            return -1;
    }
    return 0;
}

/* Scalars and strings go into hyper_param.safetensors, which MindSpore copies to every rank. */
int pack_unified_fill(struct file_set *folder, struct error *err)
{
    uint64_t wanted = folder->inputs->request.shard_bytes;
    struct shard_list parts = {0}, values = {0};
    struct shard weights = {0};

    if (shards_open_whole(folder, err) < 0 || shards_grow(folder, &values, err) < 0)
        return -1;
    values.items->path = "hyper_param.safetensors";
    for (size_t i = 0; i < folder->whole->count; i++) {
        const struct named_expr *tensor = &folder->whole->tensors[i];

        if (shards_put(folder, tensor_is_value(&tensor->expr->type) ? values.items : &weights,
                       tensor, err) < 0)
            return -1;
    }
    if (balance_parts(folder, &parts, &weights, wanted ? wanted : UNIFIED_PART_BYTES, err) < 0)
        return -1;
    for (size_t i = 0; i < parts.count; i++)
        parts.items[i].path = arena_format(&folder->arena, err, "part%zu.safetensors", i);
    if (shards_publish(folder, &parts, "param_name_map.json", err) < 0)
        return -1;
    return values.items->count ? shards_publish(folder, &values, NULL, err) : 0;
}
