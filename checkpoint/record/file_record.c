#include "checkpoint/record/file_record.h"

#include <assert.h>
#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "checkpoint/record/record_rules.h"
#include "storage/index/files.h"

static const char *const kind_names[FILE_KIND_COUNT] = {
    [FILE_KIND_OTHER] = "other",
    [FILE_KIND_CKPT] = "ckpt",
    [FILE_KIND_SAFETENSORS] = "safetensors",
    [FILE_KIND_STRATEGY] = "strategy",
    [FILE_KIND_GROUP] = "group",
    [FILE_KIND_UNVERIFIED] = "encrypted",
    [FILE_KIND_TORCH] = "torch",
    [FILE_KIND_DISTCP] = "distcp",
};

const char *file_kind_name(enum file_kind kind)
{
    assert(kind < FILE_KIND_COUNT);
    return kind_names[kind];
}

bool file_kind_holds_weights(enum file_kind kind)
{
    return kind == FILE_KIND_CKPT || kind == FILE_KIND_SAFETENSORS ||
           kind == FILE_KIND_UNVERIFIED || file_kind_is_pytorch(kind);
}

bool file_kind_is_pytorch(enum file_kind kind)
{
    return kind == FILE_KIND_TORCH || kind == FILE_KIND_DISTCP;
}

enum file_kind file_kind_from_name(const char *name)
{
    for (enum file_kind kind = 0; kind < FILE_KIND_COUNT; kind++) {
        if (strcmp(name, kind_names[kind]) == 0)
            return kind;
    }
    return FILE_KIND_OTHER;
}

uint64_t piece_reach(const struct piece *piece)
{
    const struct tensor *tensor = &piece->tensor;
    uint64_t elements = 1, step, bytes;

    if (!piece->strides)
        return tensor->bytes;
    for (uint32_t dim = 0; dim < tensor->shape.ndim; dim++) {
        if (!checked_mul(tensor->shape.dims[dim] - 1, piece->strides[dim], &step) ||
            !checked_add(elements, step, &elements))
            return UINT64_MAX;
    }
    return shape_bytes((struct shape){1, &elements}, tensor->dtype, &bytes) ? bytes : UINT64_MAX;
}

int file_record_load(struct index *index, int64_t file, struct file_record **out, struct error *err)
{
    struct buffer encoded = {0};
    int rc = index_file_record(index, file, &encoded, err);

    if (rc == 0)
        rc = file_record_decode((struct bytes){encoded.data, encoded.size}, out, err);
    buffer_release(&encoded);
    return rc;
}

void file_record_free(struct file_record *record)
{
    if (!record)
        return;
    arena_release(&record->arena);
    mem_free(record);
}

const char *file_record_metadata(const struct file_record *record, const char *key)
{
    size_t size = strlen(key);

    for (size_t i = 0; i < record->metadata_count; i++) {
        const struct file_pair *pair = &record->metadata[i];

        if (pair->key_size == size && memcmp(pair->key, key, size) == 0)
            return pair->value;
    }
    return NULL;
}

bool file_record_is_verbatim(const struct file_record *record)
{
    return record->kind == FILE_KIND_OTHER && record->span_count == 1 && record->spans->target == 0;
}

struct digest file_record_digest(const struct file_record *record)
{
    struct hasher hasher;

    hasher_init(&hasher);
    hasher_add_u64(&hasher, record->map.blob_count);
    for (size_t i = 0; i < record->map.blob_count; i++)
        hasher_add(&hasher, &record->map.blobs[i].digest, DIGEST_SIZE);
    for (size_t i = 0; i < record->span_count; i++) {
        hasher_add_u64(&hasher, record->spans[i].target);
        hasher_add_u64(&hasher, record->spans[i].size);
    }
    return hasher_finish(&hasher);
}

bool record_piece_owns_blobs(const struct file_map *map, const struct piece *piece)
{
    return !map->encryption && !piece->is_view && piece->tensor.bytes >= FILE_SMALL_BELOW;
}

struct digest record_piece_digest(const struct file_map *map, const struct piece *piece)
{
    struct hasher hasher;
    size_t first, end;

    file_map_blob_range(map, piece->location, piece->tensor.bytes, &first, &end);
    if (end - first == 1)
        return map->blobs[first].digest;
    hasher_init(&hasher);
    for (size_t i = first; i < end; i++)
        hasher_add(&hasher, &map->blobs[i].digest, DIGEST_SIZE);
    return hasher_finish(&hasher);
}
