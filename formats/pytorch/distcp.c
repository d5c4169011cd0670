#include "formats/pytorch/distcp.h"

#include <assert.h>
#include <string.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/table.h"
#include "base/text.h"
#include "formats/pytorch/tensors.h"

#define MODULE "torch.distributed.checkpoint.metadata"

enum { MOST_ATTRIBUTES = 32, CLASS_WITHIN = 128, CHUNK_WORK = 256 };

struct metadata_reader {
    struct arena *arena;
    struct distcp_metadata found;
    size_t file_capacity;
    struct table files, names;
    struct table span_by_key; /* See make_key. */
    struct distcp_span *spans;
    struct buffer key;
    uint64_t work_left; /* The memo can supply one name or list of chunks again and again. */
    struct error *err;
};

bool distcp_is_metadata(struct bytes start)
{
    /* Early releases had the module in torch.distributed._shard. */
    static const char mark[] = ".checkpoint.metadata";

    return start.size > 0 && start.data[0] == 0x80 &&
           memmem(start.data, min_u64(start.size, CLASS_WITHIN), mark, sizeof mark - 1);
}

static const struct pickle_value *field(const struct pickle_value *value, const char *name)
{
    const struct pickle_value *state = pickle_state(value);

    return pickle_pair_count(state) <= MOST_ATTRIBUTES ? pickle_get(state, name) : NULL;
}

static bool is_a(const struct pickle_value *value, const char *class_name)
{
    return pickle_class(value) && text_ends_with(pickle_class(value), class_name);
}

static const char *text_within(const struct pickle_value *value, size_t limit)
{
    return value && value->count <= limit ? pickle_text(value) : NULL;
}

/* A span's key is its item's name, a NUL and its chunk's offsets. */
static int make_key(struct metadata_reader *r, const char *name, struct shape offsets)
{
    buffer_clear(&r->key);
    if (buffer_append(&r->key, name, strlen(name) + 1, r->err) < 0 ||
        (offsets.ndim &&
         buffer_append(&r->key, offsets.dims, offsets.ndim * sizeof(uint64_t), r->err) < 0))
        return -1;
    if (r->key.size + CHUNK_WORK > r->work_left)
        return error_set(r->err, ERROR_TOO_LARGE,
                         "the pickle repeats its values to more than %d times its size",
                         LIMIT_PICKLE_REPEATS);
    r->work_left -= r->key.size + CHUNK_WORK;
    return 0;
}

static int note_file(struct metadata_reader *r, const char *path, struct distcp_span *span)
{
    struct distcp_metadata *found = &r->found;
    struct distcp_file *file = NULL;

    if (!table_get_text(&r->files, path, &span->file)) {
        span->file = found->file_count;
        if (arena_reserve(r->arena, &found->files, &r->file_capacity, span->file + 1, sizeof *file,
                          r->err) < 0 ||
            table_put_text(&r->files, path, span->file, r->err) < 0)
            return -1;
        found->files[found->file_count++].path = path;
    }
    assert(found->files);
    file = &found->files[span->file];
    file->bytes = max_u64(file->bytes, span->offset + span->size);
    return 0;
}

static int read_span(struct metadata_reader *r, const struct pickle_value *storage, size_t place)
{
    const struct pickle_value *index = pickle_pair_key(storage, place);
    const struct pickle_value *info = pickle_pair_value(storage, place);
    const struct pickle_value *at = field(index, "offset");
    const struct pickle_value *transform = pickle_item(field(info, "transform_descriptors"), 0);
    const char *name = text_within(field(index, "fqn"), LIMIT_TENSOR_NAME);
    const char *path = text_within(field(info, "relative_path"), LIMIT_PATH);
    struct distcp_span *span = &r->spans[place];
    struct shape offsets = {0};
    uint64_t dims[LIMIT_DIMS];
    const void *key = NULL;

    if (!name || !path || (at && !pickle_is_none(at) && !pickle_shape(at, dims, &offsets)) ||
        !pickle_u64(field(info, "offset"), &span->offset) ||
        !pickle_u64(field(info, "length"), &span->size))
        return error_set(r->err, ERROR_BAD_FORMAT, "entry %zu of its storage_data is malformed",
                         place);
    if (transform && !(r->found.transform = text_within(transform, LIMIT_NAME)))
        r->found.transform = "?";
    if (note_file(r, path, span) < 0 || make_key(r, name, offsets) < 0 ||
        !(key = arena_copy(r->arena, r->key.data, r->key.size, r->err)))
        return -1;
    return table_put(&r->span_by_key, key, r->key.size, place, r->err);
}

/* For the key that was made last. */
static int find_span(struct metadata_reader *r, const char *name, struct distcp_span *out)
{
    size_t place = 0;

    if (!table_get(&r->span_by_key, r->key.data, r->key.size, &place))
        return error_set(r->err, ERROR_BAD_FORMAT, "it puts a part of '%.300s' in no file", name);
    *out = r->spans[place];
    return 0;
}

static int read_chunk(struct metadata_reader *r, const struct pickle_value *value,
                      struct distcp_item *item)
{
    struct distcp_chunk *chunk = &item->chunks[item->chunk_count];
    uint64_t starts[LIMIT_DIMS], lengths[LIMIT_DIMS], elements = 0;
    struct shape offsets, sizes;

    if (!pickle_shape(field(value, "offsets"), starts, &offsets) ||
        !pickle_shape(field(value, "sizes"), lengths, &sizes) || !shape_elements(sizes, &elements))
        return error_set(r->err, ERROR_BAD_FORMAT, "a chunk of '%.300s' is malformed", item->name);
    if (make_key(r, item->name, offsets) < 0)
        return -1;
    /* A rank that got no rows states a chunk too, which may lie past the end. */
    if (elements == 0)
        return 0;
    bool inside = offsets.ndim == item->shape.ndim && sizes.ndim == item->shape.ndim;

    for (uint32_t k = 0; inside && k < sizes.ndim; k++)
        inside = starts[k] + lengths[k] <= item->shape.dims[k];
    if (!inside)
        return error_set(r->err, ERROR_BAD_FORMAT, "a chunk of '%.300s' lies outside its shape",
                         item->name);
    if (find_span(r, item->name, &chunk->span) < 0 ||
        shape_copy(offsets, r->arena, &offsets, r->err) < 0 ||
        shape_copy(sizes, r->arena, &sizes, r->err) < 0)
        return -1;
    chunk->offsets = offsets.dims;
    chunk->sizes = sizes.dims;
    item->chunk_count++;
    return 0;
}

static int read_tensor(struct metadata_reader *r, const struct pickle_value *value,
                       struct distcp_item *item)
{
    const struct pickle_value *chunks = field(value, "chunks");
    const struct pickle_value *properties = field(value, "properties");
    const struct pickle_value *dtype = pickle_item(pickle_state(properties), 0);
    uint64_t dims[LIMIT_DIMS], bytes = 0;
    struct shape shape;

    item->is_tensor = true;
    item->dtype = torch_dtype(dtype ? dtype : field(properties, "dtype"));
    if (!is_a(value, ".TensorStorageMetadata") ||
        !pickle_shape(field(value, "size"), dims, &shape) ||
        (item->dtype != DTYPE_NONE && !shape_bytes(shape, item->dtype, &bytes)))
        return error_set(r->err, ERROR_BAD_FORMAT, "its entry for '%.300s' is malformed",
                         item->name);
    item->chunks = arena_alloc(r->arena, pickle_length(chunks), sizeof *item->chunks, r->err);
    if (!item->chunks || shape_copy(shape, r->arena, &item->shape, r->err) < 0)
        return -1;
    for (size_t i = 0; i < pickle_length(chunks); i++) {
        if (read_chunk(r, pickle_item(chunks, i), item) < 0)
            return -1;
    }
    return 0;
}

static int read_item(struct metadata_reader *r, const struct pickle_value *items, size_t place)
{
    const struct pickle_value *value = pickle_pair_value(items, place);
    struct distcp_item *item = &r->found.items[place];

    item->name = text_within(pickle_pair_key(items, place), LIMIT_TENSOR_NAME);
    if (!item->name || !*item->name || table_get_text(&r->names, item->name, NULL))
        return error_set(r->err, ERROR_BAD_FORMAT,
                         "its item %zu has no name of its own within %d bytes", place,
                         LIMIT_TENSOR_NAME);
    if (table_put_text(&r->names, item->name, place, r->err) < 0 ||
        make_key(r, item->name, (struct shape){0}) < 0)
        return -1;
    if (is_a(value, ".BytesStorageMetadata"))
        return find_span(r, item->name, &item->span);
    return read_tensor(r, value, item);
}

static int read_root(struct metadata_reader *r, const struct pickle_value *root)
{
    const struct pickle_value *items = field(root, "state_dict_metadata");
    const struct pickle_value *storage = field(root, "storage_data");
    struct distcp_metadata *found = &r->found;

    if (!is_a(root, ".checkpoint.metadata.Metadata") || !items || !storage)
        return error_set(r->err, ERROR_BAD_FORMAT, "it holds no " MODULE ".Metadata");
    found->item_count = pickle_pair_count(items);
    if (found->item_count > LIMIT_TENSORS)
        return error_set(r->err, ERROR_TOO_LARGE, "it has more than %d items", LIMIT_TENSORS);
    if (!(found->items = arena_alloc(r->arena, found->item_count, sizeof *found->items, r->err)) ||
        !(r->spans = arena_alloc(r->arena, pickle_pair_count(storage), sizeof *r->spans, r->err)))
        return -1;
    for (size_t i = 0; i < pickle_pair_count(storage); i++) {
        if (read_span(r, storage, i) < 0)
            return -1;
    }
    for (size_t i = 0; i < found->item_count; i++) {
        if (read_item(r, items, i) < 0)
            return -1;
    }
    return 0;
}

int distcp_metadata_read(struct bytes input, struct arena *arena, struct distcp_metadata *out,
                         struct error *err)
{
    struct metadata_reader r = {.arena = arena, .err = err};
    struct pickle pickle;
    int rc = pickle_read(input, arena, &pickle, err);

    r.work_left = (uint64_t)LIMIT_PICKLE_REPEATS * (input.size + LIMIT_TENSOR_NAME);
    if (rc == 0)
        rc = read_root(&r, pickle.root);
    if (rc == 0)
        *out = r.found;
    table_release(&r.files);
    table_release(&r.names);
    table_release(&r.span_by_key);
    buffer_release(&r.key);
    return rc;
}

int distcp_value_read(struct bytes archive, struct arena *arena, struct pickle *out,
                      struct error *err)
{
    /* The pickle is the first entry. Its header ends with two lengths, of its name and extras. */
    enum { HEADER = 30 };
    size_t start = HEADER;

    if (archive.size >= HEADER && memcmp(archive.data, "PK\3\4", 4) == 0) {
        for (const uint8_t *at = archive.data + HEADER - 4; at < archive.data + HEADER; at += 2)
            start += at[0] + ((size_t)at[1] << 8);
        if (start < archive.size)
            return pickle_read((struct bytes){archive.data + start, archive.size - start}, arena,
                               out, err);
    }
    return error_set(err, ERROR_BAD_FORMAT, "it is no archive of torch.save");
}
