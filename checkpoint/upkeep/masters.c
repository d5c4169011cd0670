#include "checkpoint/upkeep/masters.h"

#include "base/account.h"
#include "base/checked.h"
#include "reshard/cast.h"
#include "storage/blobs/reader.h"
#include "storage/blobs/writer.h"

enum { BF16_SIZE = 2, F32_SIZE = 4, SAMPLE_COUNT = 32 };

/* Values from all over the master's first blob, since its first rows may be padding. */
struct master_sample {
    uint64_t elements;
    uint8_t values[SAMPLE_COUNT * BF16_SIZE];
};

static bool is_candidate(const struct file_record *record, const struct piece *piece,
                         enum dtype dtype)
{
    return piece->tensor.dtype == dtype && piece->tensor.bytes >= BLOB_INLINE_SIZE &&
           !piece->strides && piece->location % FILE_BLOB_SIZE == 0 && !record->map.encryption;
}

/* *found is false if the blob cannot be read. */
static int take_sample(struct store *store, const struct file_blob *first, uint64_t bytes,
                       size_t item_size, struct master_sample *out, bool *found, struct error *err)
{
    size_t step = min_u64(bytes / item_size, FILE_BLOB_SIZE / F32_SIZE) / SAMPLE_COUNT * item_size;
    uint8_t masters[SAMPLE_COUNT * F32_SIZE],
        *values = item_size == F32_SIZE ? masters : out->values;
    struct blob *blob = NULL;
    int rc = blob_open(store->storage, &first->digest, &blob, err);

    out->elements = bytes / item_size;
    *found = rc == 0 && blob_bytes(blob).size >= SAMPLE_COUNT * step;
    for (size_t i = 0; *found && rc == 0 && i < SAMPLE_COUNT; i++)
        rc = blob_guarded_copy(values + i * item_size, blob_bytes(blob).data + i * step, item_size,
                               err);
    blob_close(blob);
    *found = *found && rc == 0;
    if (*found && values == masters)
        cast_choose(DTYPE_F32, 0, DTYPE_BF16).run(masters, out->values, SAMPLE_COUNT);
    return rc < 0 && err->kind != ERROR_DAMAGED ? -1 : account_check(err);
}

static int add_master(struct masters *masters, const struct file_record *record,
                      const struct piece *piece, struct error *err)
{
    const struct file_blob *blobs;
    size_t first, end;

    file_map_blob_range(&record->map, piece->location, piece->tensor.bytes, &first, &end);
    blobs =
        arena_copy(&masters->arena, record->map.blobs + first, (end - first) * sizeof *blobs, err);
    if (!blobs || arena_reserve(&masters->arena, &masters->items, &masters->capacity,
                                masters->count + 1, sizeof *masters->items, err) < 0)
        return -1;
    masters->items[masters->count++] = (struct master){piece->tensor.bytes, blobs, end - first};
    return 0;
}

/* `wanted` gets the sizes that the masters of the file's BF16 tensors would have. */
static int list_file(struct masters *masters, int64_t file, struct table *wanted, struct error *err)
{
    struct file_record *record = NULL;
    int rc = file_record_load(masters->store->index, file, &record, err);

    for (size_t i = 0; rc == 0 && i < record->piece_count; i++) {
        const struct piece *piece = &record->pieces[i];
        uint64_t bytes = piece->tensor.bytes / BF16_SIZE * F32_SIZE, *key;

        if (is_candidate(record, piece, DTYPE_F32)) {
            rc = add_master(masters, record, piece, err);
        } else if (is_candidate(record, piece, DTYPE_BF16) &&
                   !table_get(wanted, &bytes, sizeof bytes, NULL)) {
            key = arena_copy(&masters->arena, &bytes, sizeof bytes, err);
            rc = key ? table_put(wanted, key, sizeof *key, 0, err) : -1;
        }
    }
    file_record_free(record);
    return rc;
}

static int index_master(struct masters *masters, size_t at, struct error *err)
{
    struct master_sample *sample = arena_alloc(&masters->arena, 1, sizeof *sample, err);
    const struct master *master = &masters->items[at];
    bool found = false;

    if (!sample || take_sample(masters->store, master->blobs, master->bytes, F32_SIZE, sample,
                               &found, err) < 0)
        return -1;
    return found ? table_put(&masters->by_sample, sample, sizeof *sample, at, err) : 0;
}

static int load(struct masters *masters, struct error *err)
{
    struct table wanted = {0};
    int rc = 0;

    masters->loaded = true;
    for (size_t i = 0; rc == 0 && i < masters->file_count; i++)
        rc = list_file(masters, masters->files[i].seq, &wanted, err);
    for (size_t i = 0; rc == 0 && i < masters->count; i++) {
        if (table_get(&wanted, &masters->items[i].bytes, sizeof(uint64_t), NULL))
            rc = index_master(masters, i, err);
    }
    table_release(&wanted);
    return rc;
}

int masters_find(struct masters *masters, const struct file_record *record,
                 const struct piece *piece, const struct master **out, struct error *err)
{
    struct master_sample sample;
    bool found = false;
    size_t at;

    *out = NULL;
    if (!is_candidate(record, piece, DTYPE_BF16))
        return 0;
    if (!masters->loaded && load(masters, err) < 0)
        return -1;
    if (masters->by_sample.count > 0 &&
        take_sample(masters->store, &record->map.blobs[piece->location / FILE_BLOB_SIZE],
                    piece->tensor.bytes, BF16_SIZE, &sample, &found, err) < 0)
        return -1;
    if (found && table_get(&masters->by_sample, &sample, sizeof sample, &at))
        *out = &masters->items[at];
    return 0;
}

void masters_release(struct masters *masters)
{
    table_release(&masters->by_sample);
    arena_release(&masters->arena);
}
