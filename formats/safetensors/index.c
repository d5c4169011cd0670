#include "formats/safetensors/index.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/json_walk.h"
#include "base/limits.h"
#include "base/mem.h"
#include "base/table.h"
#include "formats/input.h"
#include "formats/parser_kind.h"

/* Far above what LIMIT_DIMS numbers need, and small enough that jansson's tree of it is too. */
enum { ENTRY_MAX = 64 << 10 };

struct header_entry {
    struct tensor tensor;
    uint64_t start;
};

struct header_reader {
    struct safetensors_index *index;
    struct json_walk walk;
    struct header_entry *entries;
    size_t entry_count, entry_capacity, metadata_capacity;
    struct table names, keys;
    bool has_metadata;
};

static int refuse_repeat(const char *what, struct bytes key, struct error *err)
{
    return error_set(err, ERROR_BAD_FORMAT,
                     "the header repeats the %s '%s', and readers differ on which one counts; save "
                     "the file again",
                     what, (const char *)key.data);
}

static int keep_bytes(struct arena *arena, struct bytes bytes, struct bytes *out, struct error *err)
{
    *out = (struct bytes){arena_copy(arena, bytes.data, bytes.size, err), bytes.size};
    return out->data ? 0 : -1;
}

static int add_pair(struct header_reader *reader, struct bytes key, struct bytes value,
                    struct error *err)
{
    struct safetensors_index *index = reader->index;
    struct safetensors_pair pair;

    if (keep_bytes(&index->arena, key, &pair.key, err) < 0 ||
        keep_bytes(&index->arena, value, &pair.value, err) < 0 ||
        table_put(&reader->keys, pair.key.data, pair.key.size, 0, err) < 0 ||
        mem_reserve(&index->metadata, &reader->metadata_capacity, index->metadata_count + 1,
                    sizeof pair, err) < 0)
        return -1;
    index->metadata[index->metadata_count++] = pair;
    return 0;
}

static int read_pair(void *context, struct bytes key, struct error *err)
{
    struct header_reader *reader = context;
    json_t *value;
    int rc;

    if (table_get(&reader->keys, key.data, key.size, NULL))
        return refuse_repeat("metadata key", key, err);
    if (reader->index->metadata_count == LIMIT_TENSORS)
        return error_set(err, ERROR_TOO_LARGE, "the metadata has more entries than the limit, %d",
                         LIMIT_TENSORS);
    if (json_walk_peek(&reader->walk) != '"')
        return error_set(err, ERROR_BAD_FORMAT,
                         "the metadata under '%s' is not a string, and safetensors allows nothing "
                         "else; save it as text",
                         (const char *)key.data);
    value = json_walk_value(&reader->walk, SIZE_MAX, err);
    rc = value ? add_pair(reader, key, json_walk_bytes(value), err) : -1;
    json_decref(value);
    return rc;
}

static int read_metadata(struct header_reader *reader, struct bytes key, struct error *err)
{
    json_t *value;
    bool is_null;

    if (reader->has_metadata)
        return refuse_repeat("key", key, err);
    reader->has_metadata = true;
    if (json_walk_peek(&reader->walk) == '{')
        return json_walk_object(&reader->walk, read_pair, reader, err);
    value = json_walk_value(&reader->walk, ENTRY_MAX, err);
    if (!value)
        return error_wrap(err, SAFETENSORS_METADATA);
    is_null = json_is_null(value);
    json_decref(value);
    return is_null ? 0 : error_set(err, ERROR_BAD_FORMAT, SAFETENSORS_METADATA " is not an object");
}

static int read_dtype(const json_t *value, enum dtype *out, struct error *err)
{
    const char *name = json_string_value(value);

    if (!name || strlen(name) != json_string_length(value))
        return error_set(err, ERROR_BAD_FORMAT, "its entry in the header has no dtype");
    *out = dtype_from_name(name);
    if (!safetensors_has_dtype(*out))
        return error_set(err, ERROR_BAD_FORMAT,
                         "its dtype '%.64s' is none that safetensors defines", name);
    return 0;
}

static int read_shape(const json_t *value, struct arena *arena, struct shape *out,
                      struct error *err)
{
    size_t ndim = json_array_size(value);
    uint64_t dims[LIMIT_DIMS];

    if (!json_is_array(value))
        return error_set(err, ERROR_BAD_FORMAT, "its entry in the header has no shape");
    if (ndim > LIMIT_DIMS)
        return error_set(err, ERROR_TOO_LARGE, "it has %zu dimensions; the limit is %d", ndim,
                         LIMIT_DIMS);
    for (size_t i = 0; i < ndim; i++) {
        if (!json_get_u64(json_array_get(value, i), &dims[i]))
            return error_set(err, ERROR_BAD_FORMAT,
                             "its shape has a dimension that is negative or no integer; save the "
                             "file again");
    }
    return shape_copy((struct shape){(uint32_t)ndim, dims}, arena, out, err);
}

static int read_range(const json_t *value, struct header_entry *entry, struct error *err)
{
    struct tensor *tensor = &entry->tensor;
    char shape[SHAPE_TEXT_SIZE];
    uint64_t end;

    if (json_array_size(value) != 2 || !json_get_u64(json_array_get(value, 0), &entry->start) ||
        !json_get_u64(json_array_get(value, 1), &end) || end < entry->start)
        return error_set(err, ERROR_BAD_FORMAT,
                         "its data_offsets are not a start and an end; save the file again");
    if (!shape_bytes(tensor->shape, tensor->dtype, &tensor->bytes))
        return error_set(err, ERROR_BAD_FORMAT,
                         "the size of %s %s overflows or is no whole number of bytes; save the "
                         "file again",
                         dtype_name(tensor->dtype), shape_text(tensor->shape, shape));
    if (tensor->bytes != end - entry->start)
        return error_set(err, ERROR_BAD_FORMAT,
                         "its shape, %s %s, needs %" PRIu64
                         " bytes, but its data_offsets span %" PRIu64 "; save the file again",
                         dtype_name(tensor->dtype), shape_text(tensor->shape, shape), tensor->bytes,
                         end - entry->start);
    return 0;
}

static int read_entry(struct header_reader *reader, struct header_entry *entry, struct error *err)
{
    json_t *value = json_walk_value(&reader->walk, ENTRY_MAX, err);
    struct tensor *tensor = &entry->tensor;
    int rc = -1;

    if (value && read_dtype(json_object_get(value, "dtype"), &tensor->dtype, err) == 0 &&
        read_shape(json_object_get(value, "shape"), &reader->index->arena, &tensor->shape, err) ==
            0)
        rc = read_range(json_object_get(value, "data_offsets"), entry, err);
    json_decref(value);
    return rc < 0 ? error_wrap(err, "tensor '%s'", tensor->name) : 0;
}

static int read_member(void *context, struct bytes key, struct error *err)
{
    struct header_reader *reader = context;
    struct header_entry entry = {0};

    if (input_is(key, SAFETENSORS_METADATA))
        return read_metadata(reader, key, err);
    if (parser_check_name(key, err) < 0)
        return -1;
    if (table_get(&reader->names, key.data, key.size, NULL))
        return refuse_repeat("tensor name", key, err);
    if (reader->entry_count == LIMIT_TENSORS)
        return error_set(err, ERROR_TOO_LARGE, "the file has more tensors than the limit, %d",
                         LIMIT_TENSORS);
    entry.tensor.name = arena_copy(&reader->index->arena, key.data, key.size, err);
    if (!entry.tensor.name || read_entry(reader, &entry, err) < 0 ||
        table_put(&reader->names, entry.tensor.name, key.size, reader->entry_count, err) < 0 ||
        mem_reserve(&reader->entries, &reader->entry_capacity, reader->entry_count + 1,
                    sizeof entry, err) < 0)
        return -1;
    reader->entries[reader->entry_count++] = entry;
    return 0;
}

/* MindSpore marks a packed 4-bit tensor with a metadata entry under its name. */
static void take_int4_marks(struct header_reader *reader)
{
    struct safetensors_index *index = reader->index;
    size_t kept = 0, number;

    for (size_t i = 0; i < index->metadata_count; i++) {
        struct safetensors_pair pair = index->metadata[i];

        if (reader->entries && input_is(pair.value, SAFETENSORS_INT4_MARK) &&
            table_get(&reader->names, pair.key.data, pair.key.size, &number) &&
            reader->entries[number].tensor.dtype == DTYPE_I8)
            reader->entries[number].tensor.flags |= TENSOR_INT4;
        else
            index->metadata[kept++] = pair;
    }
    index->metadata_count = kept;
}

/* Empty tensors come before the one that starts where they lie. */
static int compare_entries(const void *a, const void *b)
{
    const struct header_entry *first = a, *second = b;

    if (first->start != second->start)
        return first->start < second->start ? -1 : 1;
    if (first->tensor.bytes != second->tensor.bytes)
        return first->tensor.bytes < second->tensor.bytes ? -1 : 1;
    return strcmp(first->tensor.name, second->tensor.name);
}

static int place_tensors(struct header_reader *reader, struct error *err)
{
    struct safetensors_index *index = reader->index;

    if (!reader->entries)
        return 0;
    qsort(reader->entries, reader->entry_count, sizeof *reader->entries, compare_entries);
    index->tensors = mem_alloc(reader->entry_count, sizeof *index->tensors, err);
    if (!index->tensors)
        return -1;
    for (size_t i = 0; i < reader->entry_count; i++) {
        const struct header_entry *entry = &reader->entries[i];

        if (i > 0 && entry->start < index->data_size)
            return error_set(err, ERROR_BAD_FORMAT,
                             "tensors '%s' and '%s' overlap: one ends at offset %" PRIu64
                             " and the other starts at %" PRIu64 "; save the file again",
                             entry[-1].tensor.name, entry->tensor.name, index->data_size,
                             entry->start);
        if (entry->start > index->data_size)
            return error_set(err, ERROR_BAD_FORMAT,
                             "there is a gap before tensor '%s': no tensor holds offsets %" PRIu64
                             " to %" PRIu64 "; save the file again",
                             entry->tensor.name, index->data_size, entry->start);
        index->tensors[index->tensor_count++] = entry->tensor;
        index->data_size += entry->tensor.bytes;
    }
    return 0;
}

int safetensors_index_read(struct safetensors_index *index, struct bytes json, struct error *err)
{
    struct header_reader reader = {.index = index,
                                   .walk = {json, 0, "the header", "save or copy the file again"}};
    int rc = -1;

    if (json_walk_object(&reader.walk, read_member, &reader, err) == 0 &&
        json_walk_end(&reader.walk, err) == 0) {
        take_int4_marks(&reader);
        rc = place_tensors(&reader, err);
    }
    table_release(&reader.names);
    table_release(&reader.keys);
    mem_free(reader.entries);
    return rc;
}

void safetensors_index_release(struct safetensors_index *index)
{
    mem_free(index->tensors);
    mem_free(index->metadata);
    arena_release(&index->arena);
    *index = (struct safetensors_index){0};
}
