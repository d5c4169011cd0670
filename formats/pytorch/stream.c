#include "formats/pytorch/stream.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/limits.h"
#include "formats/input.h"

/* About how many bytes of memory an opcode will take, once its pickle is read. */
enum { OPCODE_COST = 40 };

/* The tensors that lie in one storage. */
struct viewed_storage {
    struct parser_view *items;
    size_t count;
    bool passed;
};

static bool is_fault_of_file(const struct torch_stream *stream, const struct error *err)
{
    return !stream->sink_failed && (err->kind == ERROR_BAD_FORMAT || err->kind == ERROR_TOO_LARGE);
}

static int from_sink(struct torch_stream *stream, int rc)
{
    stream->sink_failed |= rc < 0;
    return rc;
}

static void set_unread(struct torch_stream *stream, const char *why)
{
    snprintf(stream->summary.unread, sizeof stream->summary.unread, "%.*s",
             (int)sizeof stream->summary.unread - 1, why);
}

static int open_storage(struct torch_stream *stream, uint64_t size,
                        const struct viewed_storage *views, struct error *err)
{
    const struct parser_sink *sink = &stream->parser.sink;

    stream->in_storage = true;
    stream->storage_left = size;
    return from_sink(stream, sink->storage(sink->context, size, views->items, views->count, err));
}

static int close_storage(struct torch_stream *stream, struct error *err)
{
    const struct parser_sink *sink = &stream->parser.sink;

    stream->in_storage = false;
    return from_sink(stream, sink->storage_end(sink->context, err));
}

int torch_stream_take_storage(struct torch_stream *stream, struct bytes *input, struct error *err)
{
    const struct parser_sink *sink = &stream->parser.sink;
    struct bytes taken = input_take(input, stream->storage_left);

    stream->position += taken.size;
    stream->storage_left -= taken.size;
    if (from_sink(stream, sink->data(sink->context, taken, err)) < 0)
        return -1;
    return stream->storage_left == 0 ? close_storage(stream, err) : 0;
}

bool torch_stream_in_storage(const struct torch_stream *stream)
{
    return stream->in_storage;
}

int torch_stream_push(struct torch_stream *stream, torch_step *step, struct bytes input,
                      struct error *err)
{
    while (input.size > 0 && !stream->gave_up) {
        if (step(stream, &input, err) == 0)
            continue;
        if (!is_fault_of_file(stream, err))
            return -1;
        stream->gave_up = true;
        set_unread(stream, err->message);
        torch_stream_forget(stream);
    }
    if (input.size == 0)
        return 0;
    if (!stream->in_storage &&
        open_storage(stream, UINT64_MAX, &(struct viewed_storage){0}, err) < 0)
        return -1;
    return torch_stream_take_storage(stream, &input, err);
}

int torch_stream_finish(struct torch_stream *stream, bool is_whole, struct parser_summary *out,
                        struct error *err)
{
    if (stream->in_storage && close_storage(stream, err) < 0)
        return -1;
    if (!stream->gave_up && !is_whole)
        set_unread(stream, TORCH_CUT_SHORT);
    out->torch = stream->summary;
    return 0;
}

size_t torch_stream_weight(const struct parser *parser)
{
    const struct torch_stream *stream = (const struct torch_stream *)parser;

    return stream->pickle.capacity + stream->pickle.size + OPCODE_COST * stream->scan.opcodes +
           stream->arena.bytes;
}

void torch_stream_forget(struct torch_stream *stream)
{
    table_release(&stream->by_key);
    arena_reset(&stream->arena);
    buffer_release(&stream->pickle);
    stream->by_key = (struct table){0};
    stream->scan = (struct pickle_scan){0};
    stream->found = (struct torch_tensors){0};
}

void torch_stream_release(struct torch_stream *stream)
{
    torch_stream_forget(stream);
    arena_release(&stream->arena);
}

int torch_stream_skip(struct torch_stream *stream, struct bytes bytes, struct error *err)
{
    const struct parser_sink *sink = &stream->parser.sink;

    stream->position += bytes.size;
    return bytes.size ? from_sink(stream, sink->skeleton(sink->context, bytes, err)) : 0;
}

int torch_stream_fill(struct torch_stream *stream, struct bytes *input, struct buffer *field,
                      size_t size, struct error *err)
{
    struct bytes taken = input_take(input, size > field->size ? size - field->size : 0);

    if (buffer_append(field, taken.data, taken.size, err) < 0)
        return -1;
    return torch_stream_skip(stream, taken, err);
}

static int scan_push(struct pickle_scan *scan, struct bytes input, size_t *used, struct error *err)
{
    if (pickle_scan_push(scan, input, used, err) < 0)
        return -1;
    if (scan->size > LIMIT_TORCH_PICKLE || scan->opcodes > LIMIT_TORCH_OPCODES)
        return error_set(err, ERROR_TOO_LARGE,
                         "its pickle has more than %d bytes or %d opcodes; save large lists and "
                         "numpy arrays as tensors",
                         LIMIT_TORCH_PICKLE, LIMIT_TORCH_OPCODES);
    return 0;
}

/* The scan fails somewhere in this input. The bytes before that very one are still skeleton. */
static int fail_scan(struct torch_stream *stream, struct pickle_scan scan, struct bytes *input,
                     struct error *err)
{
    size_t count = 0, used;

    while (count < input->size &&
           scan_push(&scan, (struct bytes){input->data + count, 1}, &used, err) == 0)
        count++;
    (void)torch_stream_skip(stream, input_take(input, count), err);
    return -1;
}

int torch_stream_take_pickle(struct torch_stream *stream, struct bytes *input, struct pickle *out,
                             struct error *err)
{
    struct pickle_scan before = stream->scan;
    struct buffer *bytes = &stream->pickle;
    size_t used;
    int rc;

    *out = (struct pickle){0};
    if (scan_push(&stream->scan, *input, &used, err) < 0)
        return fail_scan(stream, before, input, err);
    if (torch_stream_fill(stream, input, bytes, bytes->size + used, err) < 0)
        return -1;
    if (!stream->scan.done)
        return 0;
    rc = pickle_read((struct bytes){bytes->data, bytes->size}, &stream->arena, out, err);
    stream->scan = (struct pickle_scan){0};
    buffer_release(bytes);
    return rc;
}

/* A model that lacks one of its tensors must not pass for whole, so one refusal stands for all.
 * Strides of 0 and repeats could also make a few bytes into endless work for every reader. */
static int check_tensors(const struct torch_tensors *found, struct error *err)
{
    uint64_t room = LIMIT_TORCH_FREE_BYTES, share;

    for (size_t i = 0; i < found->storage_count; i++) {
        if (!checked_mul(found->storages[i].bytes, LIMIT_TORCH_GROWTH, &share) ||
            !checked_add(room, share, &room))
            room = UINT64_MAX;
    }
    for (size_t i = 0; i < found->count; i++) {
        const struct torch_tensor *at = &found->tensors[i];

        if (at->refusal)
            return error_set(err, ERROR_BAD_FORMAT, "'%.200s' %s", at->tensor.name, at->refusal);
        if (at->tensor.bytes > room)
            return error_set(err, ERROR_TOO_LARGE,
                             "with '%.200s', its tensors are more than %d times as large as their "
                             "storages",
                             at->tensor.name, LIMIT_TORCH_GROWTH);
        room -= at->tensor.bytes;
    }
    return 0;
}

static int compare_views(const void *left, const void *right)
{
    const struct parser_view *a = left, *b = right;

    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return strcmp(a->tensor.name, b->tensor.name);
}

static int index_storages(struct torch_stream *stream, struct error *err)
{
    const struct torch_tensors *found = &stream->found;
    struct parser_view *views = arena_alloc(&stream->arena, found->count, sizeof *views, err);
    struct viewed_storage *storages =
        arena_alloc(&stream->arena, found->storage_count, sizeof *storages, err);

    if (!views || !storages)
        return -1;
    stream->storages = storages;
    for (size_t i = 0; i < found->count; i++)
        storages[found->tensors[i].storage].count++;
    for (size_t i = 0; i < found->storage_count; i++) {
        storages[i].items = views;
        views += storages[i].count;
        storages[i].count = 0;
        if (table_put_text(&stream->by_key, found->storages[i].key, i, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < found->count; i++) {
        const struct torch_tensor *tensor = &found->tensors[i];
        struct viewed_storage *home = &storages[tensor->storage];
        bool dense = tensor->contiguous || tensor->tensor.bytes == 0;

        home->items[home->count++] = (struct parser_view){
            .tensor = tensor->tensor,
            .offset = tensor->offset * (dtype_bits(tensor->tensor.dtype) / 8),
            .strides = dense ? NULL : tensor->strides,
        };
    }
    for (size_t i = 0; i < found->storage_count; i++)
        qsort(storages[i].items, storages[i].count, sizeof *views, compare_views);
    return 0;
}

int torch_stream_open_object(struct torch_stream *stream, const struct pickle *pickle,
                             const char *bare_name, struct error *err)
{
    struct torch_tensors *found = &stream->found;
    bool is_bare;

    if (torch_tensors_find(pickle, &stream->arena, found, err) < 0 ||
        check_tensors(found, err) < 0) {
        if (!is_fault_of_file(stream, err))
            return -1;
        if (!bare_name)
            set_unread(stream, err->message);
        if (torch_storages_find(pickle, &stream->arena, found, err) < 0)
            return -1;
        found->count = 0;
    }
    is_bare = found->count == 1 && strcmp(found->tensors->tensor.name, "tensor") == 0;
    if (!bare_name) {
        stream->summary.pickle_offset = stream->position - pickle->size;
        stream->summary.pickle_size = pickle->size;
        stream->summary.first_tensor_count = found->count;
        stream->summary.first_is_bare = is_bare;
    } else if (!is_bare) {
        found->count = 0;
    } else if (!(found->tensors->tensor.name = arena_strdup(&stream->arena, bare_name, err))) {
        return -1;
    }
    return index_storages(stream, err);
}

int torch_stream_check_storages(const struct torch_stream *stream, struct error *err)
{
    for (size_t i = 0; i < stream->found.storage_count; i++) {
        if (!stream->storages[i].passed)
            return error_set(err, ERROR_BAD_FORMAT, "it lacks the bytes of storage '%.80s'",
                             stream->found.storages[i].key);
    }
    return 0;
}

const struct torch_storage *torch_stream_find(const struct torch_stream *stream, struct bytes key)
{
    size_t place;

    return table_get(&stream->by_key, key.data, key.size, &place) ? &stream->found.storages[place]
                                                                  : NULL;
}

int torch_stream_begin_storage(struct torch_stream *stream, const struct torch_storage *storage,
                               struct error *err)
{
    struct viewed_storage *views = &stream->storages[storage - stream->found.storages];

    if (views->passed)
        return error_set(err, ERROR_BAD_FORMAT, "it holds storage '%.80s' twice", storage->key);
    views->passed = true;
    if (open_storage(stream, storage->bytes, views, err) < 0)
        return -1;
    return storage->bytes == 0 ? close_storage(stream, err) : 0;
}
