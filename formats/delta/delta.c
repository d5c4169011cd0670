#include "formats/delta/delta.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/endian.h"
#include "base/limits.h"
#include "base/mem.h"

enum { GAP_SKIP = 255 };

struct delta_parser {
    struct delta_sink sink;
    struct buffer held; /* The instruction so far, from its letter on. */
    size_t wanted;      /* How much of it must be held before the next look. */
    uint64_t literal_left;
    uint64_t position, began; /* In the body: now, and where the instruction began. */
    bool ended;
    struct wide_checksum checksum;
};

int delta_parser_new(const struct delta_sink *sink, struct delta_parser **out, struct error *err)
{
    struct delta_parser *parser = mem_alloc(1, sizeof *parser, err);

    if (!parser)
        return -1;
    parser->sink = *sink;
    parser->wanted = 1;
    *out = parser;
    return 0;
}

void delta_parser_free(struct delta_parser *parser)
{
    if (!parser)
        return;
    buffer_release(&parser->held);
    mem_free(parser);
}

static int refuse(const struct delta_parser *parser, const char *fault, struct error *err)
{
    return error_set(err, ERROR_BAD_FORMAT,
                     "the delta has %s at byte %" PRIu64
                     "; mend it, or send the file itself without delta=true",
                     fault, parser->began);
}

/* Whether the instruction's first `size` bytes are held. If not, they are asked for. */
static bool holds(struct delta_parser *parser, size_t size)
{
    parser->wanted = max_u64(parser->wanted, size);
    return parser->held.size >= size;
}

static int read_file(struct delta_parser *parser, struct error *err)
{
    enum { HEAD = 5 };
    const char *path;
    size_t size;

    if (!holds(parser, HEAD))
        return 0;
    size = endian_load_u32le(parser->held.data + 1);
    if (size == 0 || size > LIMIT_PATH)
        return refuse(parser, "a path that is empty or too long", err);
    if (!holds(parser, HEAD + size))
        return 0;
    path = buffer_text(&parser->held) + HEAD;
    if (strlen(path) != size)
        return refuse(parser, "a path with a NUL in it", err);
    return parser->sink.file(parser->sink.context, path, err);
}

static int read_copy(struct delta_parser *parser, struct error *err)
{
    uint64_t size;

    if (!holds(parser, 17))
        return 0;
    size = endian_load_u64le(parser->held.data + 9);
    if (size == 0)
        return refuse(parser, "a copy of no bytes", err);
    return parser->sink.copy(parser->sink.context, endian_load_u64le(parser->held.data + 1), size,
                             err);
}

static int read_change(struct delta_parser *parser, struct error *err)
{
    enum { HEAD = 22 };
    const uint8_t *held = parser->held.data;
    struct delta_change change;

    if (!holds(parser, HEAD))
        return 0;
    change = (struct delta_change){.offset = endian_load_u64le(held + 1),
                                   .size = endian_load_u32le(held + 9),
                                   .width = held[13],
                                   .gaps.size = endian_load_u32le(held + 14),
                                   .values.size = endian_load_u32le(held + 18)};
    if (change.width != 1 && change.width != 2 && change.width != 4 && change.width != 8)
        return refuse(parser, "a change whose width is not 1, 2, 4 or 8", err);
    if (change.size == 0 || change.size > DELTA_WINDOW || change.size % change.width != 0)
        return refuse(parser, "a change that does not cover whole elements within 256 KiB", err);
    if (change.gaps.size + change.values.size > change.size)
        return refuse(parser, "a change that is longer than the bytes it stands for", err);
    if (!holds(parser, HEAD + change.gaps.size + change.values.size))
        return 0;
    change.gaps.data = held + HEAD;
    change.values.data = change.gaps.data + change.gaps.size;
    return parser->sink.change(parser->sink.context, &change, err);
}

/* Carries the instruction out, unless it turns out to want more bytes. */
static int read_instruction(struct delta_parser *parser, struct error *err)
{
    switch (parser->held.data[0]) {
    case 'L':
        if (holds(parser, 9))
            parser->literal_left = endian_load_u64le(parser->held.data + 1);
        return 0;
    case 'F':
        return read_file(parser, err);
    case 'C':
        return read_copy(parser, err);
    case 'X':
        return read_change(parser, err);
    case 'E':
        parser->ended = holds(parser, 1 + sizeof parser->checksum);
        if (parser->ended)
            memcpy(&parser->checksum, parser->held.data + 1, sizeof parser->checksum);
        return 0;
    default:
        return refuse(parser, "an unknown instruction", err);
    }
}

static struct bytes take(struct delta_parser *parser, struct bytes *input, uint64_t most)
{
    struct bytes taken = {input->data, min_u64(input->size, most)};

    input->data += taken.size;
    input->size -= taken.size;
    parser->position += taken.size;
    return taken;
}

static int push_instruction(struct delta_parser *parser, struct bytes *input, struct error *err)
{
    struct bytes taken;

    if (parser->held.size == 0)
        parser->began = parser->position;
    if (parser->ended)
        return refuse(parser, "more bytes after its end", err);
    taken = take(parser, input, parser->wanted - parser->held.size);
    if (buffer_append(&parser->held, taken.data, taken.size, err) < 0 ||
        (parser->held.size == parser->wanted && read_instruction(parser, err) < 0))
        return -1;
    if (parser->held.size == parser->wanted) {
        buffer_clear(&parser->held);
        parser->wanted = 1;
    }
    return 0;
}

static int push_literal(struct delta_parser *parser, struct bytes *input, struct error *err)
{
    struct bytes taken = take(parser, input, parser->literal_left);

    parser->literal_left -= taken.size;
    return parser->sink.literal(parser->sink.context, taken, err);
}

int delta_parser_push(struct delta_parser *parser, struct bytes input, struct error *err)
{
    while (input.size > 0) {
        if ((parser->literal_left > 0 ? push_literal(parser, &input, err)
                                      : push_instruction(parser, &input, err)) < 0)
            return -1;
    }
    return 0;
}

int delta_parser_finish(const struct delta_parser *parser, struct wide_checksum *out,
                        struct error *err)
{
    if (!parser->ended)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the delta stops after %" PRIu64
                         " bytes, before the checksum that ends it; send it again",
                         parser->position);
    *out = parser->checksum;
    return 0;
}

int delta_change_apply(const struct delta_change *change, uint8_t *window, struct error *err)
{
    size_t width = change->width, at = 0, used = 0, i = 0;

    for (; i < change->gaps.size; i++) {
        at += change->gaps.data[i] * width;
        if (change->gaps.data[i] == GAP_SKIP)
            continue;
        if (at + width > change->size || used + width > change->values.size)
            break;
        memcpy(window + at, change->values.data + used, width);
        at += width;
        used += width;
    }
    if (i < change->gaps.size || used < change->values.size)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the delta's change at byte %" PRIu64
                         " of the base has gaps that do not fit its size or its values; mend it, "
                         "or send the file itself without delta=true",
                         change->offset);
    return 0;
}
