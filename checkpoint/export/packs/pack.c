/* The folders of weights.tar. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/json.h"
#include "base/text.h"
#include "checkpoint/export/files/files.h"
#include "checkpoint/export/packs/packs.h"

/* The sizes that MindSpore and Hugging Face aim at themselves. */
#define UNIFIED_PART_BYTES (UINT64_C(3) << 30)
#define HF_SHARD_BYTES UINT64_C(5000000000)

/* Each rank's file is measured before the first byte, so this bounds that wait. */
enum { PACK_PIECES_MAX = 64 << 20 };

static int build_rank(const struct view_inputs *inputs, const void *what,
                      const struct byte_source **out, struct error *err)
{
    const struct tensor_set *set;
    int rc;

    if (tensor_set_build(inputs, *(const int64_t *)what, &set, err) < 0)
        return -1;
    rc = weights_file_new(inputs, set, inputs->request.format, out, err);
    tensor_set_close(set);
    return rc;
}

static int pack_ranks(struct file_set *folder, struct error *err)
{
    const struct view_inputs *inputs = folder->inputs;
    const char *prefix = inputs->request.prefix ? inputs->request.prefix : "checkpoint_";
    const char *extension = weights_file_extension(inputs->request.format);
    uint64_t count = inputs_rank_count(inputs);
    int64_t *ranks = NULL;

    if (count > LIMIT_RANKS || count * inputs->chosen->count > PACK_PIECES_MAX)
        return error_set(err, ERROR_TOO_LARGE,
                         "%lu ranks of %zu tensors are too many for one tar; fetch each rank's "
                         "file with rank=",
                         count, inputs->chosen->count);
    ranks = arena_alloc(&folder->arena, count, sizeof *ranks, err);
    if (!ranks)
        return -1;
    for (uint64_t rank = 0; rank < count; rank++) {
        const char *path =
            arena_format(&folder->arena, err, "rank_%lu/%s%lu.%s", rank, prefix, rank, extension);

        ranks[rank] = (int64_t)rank;
        if (file_set_add(folder, path, build_rank, &ranks[rank], err) < 0)
            return -1;
    }
    return 0;
}

/* One safetensors file of some of the whole model's tensors. */
struct shard {
    const struct tensor_set *whole;
    const struct named_expr **tensors;
    size_t count, capacity;
    uint64_t bytes;
};

struct shards {
    struct file_set *folder;
    struct shard *items;
    size_t count, capacity;
};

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

static int add_shard(struct shards *shards, struct error *err)
{
    if (arena_reserve(&shards->folder->arena, &shards->items, &shards->capacity, shards->count + 1,
                      sizeof *shards->items, err) < 0)
        return -1;
    shards->items[shards->count++].whole = shards->folder->whole;
    return 0;
}

static int put_in_shard(struct file_set *folder, struct shard *shard,
                        const struct named_expr *tensor, struct error *err)
{
    if (arena_reserve(&folder->arena, &shard->tensors, &shard->capacity, shard->count + 1,
                      sizeof(const struct named_expr *), err) < 0)
        return -1;
    shard->tensors[shard->count++] = tensor;
    shard->bytes += tensor->expr->type.dtype == DTYPE_STR ? 0 : tensor->expr->type.bytes;
    return 0;
}

typedef const char *shard_name_fn(struct arena *arena, size_t index, size_t count,
                                  struct error *err);

/* Adds the shards to their folder, and an index of them unless `index_path` is NULL. */
static int publish_shards(const struct shards *shards, shard_name_fn *name, const char *index_path,
                          struct error *err)
{
    struct file_set *folder = shards->folder;
    json_t *weight_map = json_object();
    uint64_t total = 0;

    for (size_t i = 0; i < shards->count; i++) {
        const struct shard *shard = &shards->items[i];
        const char *path = name(&folder->arena, i, shards->count, err);

        if (file_set_add(folder, path, build_shard, shard, err) < 0) {
            json_decref(weight_map);
            return -1;
        }
        for (size_t j = 0; index_path && j < shard->count; j++) {
            if (shard->tensors[j]->expr->type.dtype != DTYPE_STR)
                json_put(&weight_map, shard->tensors[j]->name, json_string(path));
        }
        total += shard->bytes;
    }
    if (index_path)
        return file_set_add_index(folder, index_path, weight_map, total, err);
    json_decref(weight_map);
    return 0;
}

static int compare_largest_first(const void *left, const void *right)
{
    struct tensor a = named_expr_tensor(*(const struct named_expr *const *)left);
    struct tensor b = named_expr_tensor(*(const struct named_expr *const *)right);

    return a.bytes == b.bytes ? strcmp(a.name, b.name) : a.bytes > b.bytes ? -1 : 1;
}

/* As MindSpore does: the largest tensor goes first, each into the lightest part. */
static int balance_parts(struct shards *parts, struct shard *weights, uint64_t part_bytes,
                         struct error *err)
{
    enum { PARTS_MAX = 4096 };
    uint64_t count = max_u64(div_ceil_u64(weights->bytes, part_bytes), 1);

    if (weights->count == 0)
        return 0;
    while (parts->count < min_u64(min_u64(count, weights->count), PARTS_MAX)) {
        if (add_shard(parts, err) < 0)
            return -1;
    }
    qsort((void *)weights->tensors, weights->count, sizeof(const struct named_expr *),
          compare_largest_first);
    for (size_t i = 0; i < weights->count; i++) {
        struct shard *lightest = parts->items;

        for (size_t j = 1; j < parts->count; j++)
            lightest = parts->items[j].bytes < lightest->bytes ? &parts->items[j] : lightest;
        if (put_in_shard(parts->folder, lightest, weights->tensors[i], err) < 0)
            return -1;
    }
    return 0;
}

static const char *name_part(struct arena *arena, size_t index, size_t count, struct error *err)
{
    (void)count;
    return arena_format(arena, err, "part%zu.safetensors", index);
}

/* Scalars and strings go into hyper_param.safetensors, which MindSpore copies to every rank. */
static int pack_unified(struct file_set *folder, struct error *err)
{
    uint64_t wanted = folder->inputs->request.shard_bytes;
    struct shard *values = arena_alloc(&folder->arena, 1, sizeof *values, err);
    struct shards parts = {.folder = folder};
    struct shard weights = {0};

    if (!values)
        return -1;
    values->whole = folder->whole;
    for (size_t i = 0; i < folder->whole->count; i++) {
        const struct named_expr *tensor = &folder->whole->tensors[i];

        if (put_in_shard(folder, tensor_is_value(&tensor->expr->type) ? values : &weights, tensor,
                         err) < 0)
            return -1;
    }
    if (balance_parts(&parts, &weights, wanted ? wanted : UNIFIED_PART_BYTES, err) < 0 ||
        publish_shards(&parts, name_part, "param_name_map.json", err) < 0)
        return -1;
    return values->count ? file_set_add(folder, "hyper_param.safetensors", build_shard, values, err)
                         : 0;
}

static const char *name_hf_shard(struct arena *arena, size_t index, size_t count, struct error *err)
{
    if (count == 1)
        return "model.safetensors";
    return arena_format(arena, err, "model-%05zu-of-%05zu.safetensors", index + 1, count);
}

/* The config and what lies beside it, from config= if that was given. */
static int add_companions(struct file_set *folder, struct error *err)
{
    const struct version *lender = folder->inputs->config_version;
    const struct contents *contents;
    const struct model_folder *home;
    struct side_file *files;
    size_t count;

    if (inputs_config_folder(folder->inputs, &contents, &home, err) < 0 ||
        contents_side_files(contents, home, &folder->arena, &files, &count, err) < 0)
        return -1;
    if (lender && !home->config)
        return error_set_code(err, CODE_CONFIG_REQUIRED,
                              "config= names %s/%s, which has no config.json", lender->row.run,
                              lender->row.name);
    for (size_t i = 0; i < count; i++) {
        if (file_set_add_original(folder, files[i].path, files[i].row, err) < 0)
            return -1;
    }
    return 0;
}

static int pack_hf(struct file_set *folder, struct error *err)
{
    uint64_t wanted = folder->inputs->request.shard_bytes;
    uint64_t limit = wanted ? wanted : HF_SHARD_BYTES;
    struct shards shards = {.folder = folder};

    folder->whole->for_torch = true;
    if (add_companions(folder, err) < 0 || add_shard(&shards, err) < 0)
        return -1;
    for (size_t i = 0; i < folder->whole->count; i++) {
        const struct named_expr *tensor = &folder->whole->tensors[i];
        uint64_t filled = shards.items[shards.count - 1].bytes;

        if (tensor->expr->type.dtype != DTYPE_STR && filled > 0 &&
            filled + tensor->expr->type.bytes > limit && add_shard(&shards, err) < 0)
            return -1;
        if (put_in_shard(folder, &shards.items[shards.count - 1], tensor, err) < 0)
            return -1;
    }
    return publish_shards(&shards, name_hf_shard,
                          shards.count > 1 ? "model.safetensors.index.json" : NULL, err);
}

int pack_fill(struct file_set *folder, struct error *err)
{
    enum view_pack pack = folder->inputs->request.pack;
    const struct tensor_set *shared;
    int rc;

    if (pack == VIEW_PACK_RANKS)
        return pack_ranks(folder, err);
    if (tensor_set_open(folder->inputs, RANK_NONE, &shared, err) < 0)
        return -1;
    rc = tensor_set_derive(shared, &folder->whole, err);
    tensor_set_close(shared);
    if (rc < 0)
        return -1;
    return pack == VIEW_PACK_UNIFIED ? pack_unified(folder, err) : pack_hf(folder, err);
}
