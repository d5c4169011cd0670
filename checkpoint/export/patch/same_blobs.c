#include "checkpoint/export/patch/same_blobs.h"

#include "base/checked.h"
#include "checkpoint/plan/leaf.h"

static void hash_no_leaf(const void *leaf, struct hasher *hasher)
{
    (void)leaf, (void)hasher;
}

static int hash_storing(struct expr_part part, struct arena *arena, struct hasher *hasher,
                        struct error *err)
{
    const struct tensor *stored = part.stored;
    struct program_storage storage = {0};

    if (leaf_slices(part.leaf, arena, &storage, err) < 0)
        return -1;

    const uint64_t facts[] = {stored->dtype, stored->flags, stored->shape.ndim, storage.count,
                              storage.dtype};

    hasher_add(hasher, facts, sizeof facts);
    for (uint32_t dim = 0; dim < stored->shape.ndim; dim++) {
        hasher_add_u64(hasher, stored->shape.dims[dim]);
        for (size_t i = 0; i < storage.count; i++) {
            const struct selection_axis *axis = &storage.slices[i].axes[dim];

            hasher_add_u64(hasher, axis->count);
            hasher_add(hasher, axis->intervals, axis->count * sizeof *axis->intervals);
        }
    }
    for (size_t i = 0; storage.strides && i < max_u64(storage.count, 1); i++) {
        hasher_add_u64(hasher, storage.strides[i] != NULL);
        if (storage.strides[i])
            hasher_add(hasher, storage.strides[i], stored->shape.ndim * sizeof **storage.strides);
    }
    return 0;
}

/* All that decides the tensor's bytes, but for the bytes of its pieces. */
static int hash_gathering(const struct expr *expr, struct arena *arena, struct digest *out,
                          struct error *err)
{
    struct hasher hasher;

    hasher_init(&hasher);
    expr_hash(expr, hash_no_leaf, &hasher);
    for (size_t i = 0; i < expr_part_count(expr); i++) {
        if (hash_storing(expr_part_at(expr, i), arena, &hasher, err) < 0)
            return -1;
    }
    *out = hasher_finish(&hasher);
    return 0;
}

int same_blobs_init(const struct expr *a, const struct expr *b, int64_t rank, struct arena *arena,
                    struct same_blobs *out, struct error *err)
{
    struct digest first, second;

    *out = (struct same_blobs){.rank = rank};
    if (hash_gathering(a, arena, &first, err) < 0 || hash_gathering(b, arena, &second, err) < 0)
        return -1;
    if (!digest_equal(&first, &second))
        return 0;
    if (program_compile(a, leaf_slices, arena, &out->programs[0], err) < 0)
        return -1;
    return program_compile(b, leaf_slices, arena, &out->programs[1], err);
}

struct span_hash {
    int64_t rank;
    struct hasher hasher;
    bool encrypted;
};

static void hash_span(void *context, struct program_source source, uint64_t start, uint64_t end)
{
    struct span_hash *spans = context;
    struct model_piece piece = leaf_piece(source.leaf, source.slice, spans->rank);
    const struct file_map *map = &piece.file->map;
    const uint64_t place[] = {source.slice, start, end, piece.location % FILE_BLOB_SIZE};
    size_t first, last;

    spans->encrypted |= map->encryption != NULL;
    hasher_add(&spans->hasher, place, sizeof place);
    file_map_blob_range(map, piece.location + start, end - start, &first, &last);
    for (size_t i = first; i < last && i < map->blob_count; i++)
        hasher_add(&spans->hasher, &map->blobs[i].digest, sizeof(struct digest));
}

bool same_blobs_hold(const struct same_blobs *pair, uint64_t offset, uint64_t size)
{
    struct digest digests[2];

    if (!pair->programs[0])
        return false;
    for (size_t i = 0; i < 2; i++) {
        struct span_hash spans = {.rank = pair->rank};

        hasher_init(&spans.hasher);
        program_spans(pair->programs[i], offset, size, hash_span, &spans);
        if (spans.encrypted)
            return false;
        digests[i] = hasher_finish(&spans.hasher);
    }
    return digest_equal(&digests[0], &digests[1]);
}
