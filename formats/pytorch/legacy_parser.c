/* The format that torch.save wrote before 1.6: five pickles, and then each storage after a count of
 * its elements. */
#include <inttypes.h>

#include "base/endian.h"
#include "base/mem.h"
#include "formats/input.h"
#include "formats/pytorch/stream.h"

enum { LEGACY_PROTOCOL = 1001, COUNT_SIZE = 8 };

enum part { PART_MAGIC, PART_PROTOCOL, PART_SYSTEM, PART_OBJECT, PART_KEYS, PART_STORAGES };

struct legacy_parser {
    struct torch_stream stream;
    enum part part;
    const struct pickle_value *keys;
    size_t keys_passed;
    struct buffer count;
};

static int read_part(struct legacy_parser *legacy, const struct pickle *pickle, struct error *err)
{
    int64_t number;

    switch (legacy->part++) {
    case PART_PROTOCOL:
        if (!pickle_int(pickle->root, &number) || number != LEGACY_PROTOCOL)
            return error_set(err, ERROR_BAD_FORMAT, "its protocol is not PyTorch's %d",
                             LEGACY_PROTOCOL);
        return 0;
    case PART_SYSTEM:
        if (!pickle_int(pickle_get(pickle->root, "little_endian"), &number) || !number)
            return error_set(err, ERROR_BAD_FORMAT, TORCH_BIG_ENDIAN);
        return 0;
    case PART_OBJECT:
        return torch_stream_open_object(&legacy->stream, pickle, NULL, err);
    case PART_KEYS:
        legacy->keys = pickle->root;
        return pickle_length(legacy->keys) ? 0 : torch_stream_check_storages(&legacy->stream, err);
    default:
        return 0;
    }
}

static int begin_storage(struct legacy_parser *legacy, struct error *err)
{
    const char *key = pickle_text(pickle_item(legacy->keys, legacy->keys_passed++));
    uint64_t count = endian_load_u64le(legacy->count.data), bytes;
    const struct torch_storage *storage =
        key ? torch_stream_find(&legacy->stream, (struct bytes){(const uint8_t *)key, strlen(key)})
            : NULL;

    buffer_clear(&legacy->count);
    if (!storage)
        return error_set(err, ERROR_BAD_FORMAT, "it lists a storage that its pickle does not name");
    if (!checked_mul(count, storage->element_size, &bytes) || bytes != storage->bytes)
        return error_set(err, ERROR_BAD_FORMAT,
                         "storage '%.80s' has %" PRIu64 " elements, but its pickle says otherwise",
                         key, count);
    return torch_stream_begin_storage(&legacy->stream, storage, err);
}

static int step(struct torch_stream *stream, struct bytes *input, struct error *err)
{
    struct legacy_parser *legacy = (struct legacy_parser *)stream;
    struct pickle pickle;

    if (legacy->part < PART_STORAGES) {
        if (torch_stream_take_pickle(stream, input, &pickle, err) < 0)
            return -1;
        return pickle.root ? read_part(legacy, &pickle, err) : 0;
    }
    if (torch_stream_in_storage(stream)) {
        if (torch_stream_take_storage(stream, input, err) < 0)
            return -1;
    } else if (legacy->keys_passed == pickle_length(legacy->keys)) {
        return error_set(err, ERROR_BAD_FORMAT, "more bytes follow its last storage");
    } else if (torch_stream_fill(stream, input, &legacy->count, COUNT_SIZE, err) < 0 ||
               (legacy->count.size == COUNT_SIZE && begin_storage(legacy, err) < 0)) {
        return -1;
    }
    if (torch_stream_in_storage(stream) || legacy->keys_passed < pickle_length(legacy->keys))
        return 0;
    return torch_stream_check_storages(stream, err);
}

static int legacy_push(struct parser *parser, struct bytes input, struct error *err)
{
    return torch_stream_push((struct torch_stream *)parser, step, input, err);
}

static int legacy_finish(struct parser *parser, struct parser_summary *out, struct error *err)
{
    struct legacy_parser *legacy = (struct legacy_parser *)parser;
    bool is_whole = !legacy->stream.gave_up && legacy->part == PART_STORAGES &&
                    legacy->keys_passed == pickle_length(legacy->keys) &&
                    !torch_stream_in_storage(&legacy->stream);

    return torch_stream_finish(&legacy->stream, is_whole, out, err);
}

static void legacy_free(struct parser *parser)
{
    struct legacy_parser *legacy = (struct legacy_parser *)parser;

    torch_stream_release(&legacy->stream);
    buffer_release(&legacy->count);
    mem_free(legacy);
}

struct parser *torch_legacy_parser_new(struct error *err)
{
    static const struct parser_kind kind = {legacy_push, legacy_finish, legacy_free,
                                            torch_stream_weight};
    struct legacy_parser *legacy = mem_alloc(1, sizeof *legacy, err);

    if (!legacy)
        return NULL;
    legacy->stream.parser.kind = &kind;
    return &legacy->stream.parser;
}
