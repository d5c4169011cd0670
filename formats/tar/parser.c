#include <inttypes.h>

#include "base/mem.h"
#include "formats/input.h"
#include "formats/tar/member.h"
#include "formats/tar/tar.h"

/* Extended attributes travel in PAX headers too, so this is far above any path. */
enum { EXTENSION_MAX = 1 << 20 };

enum state { AT_HEADER, AT_EXTENSION, AT_FILE, AT_SKIPPED };

struct tar_parser {
    struct tar_sink sink;
    enum state state;
    uint64_t offset; /* Of the next header. */
    uint64_t left;   /* Of the current state's bytes. */
    uint8_t block[TAR_BLOCK_SIZE];
    size_t block_filled;
    unsigned zero_blocks; /* Two end the archive. */
    struct buffer extension;
    struct tar_member member;
};

int tar_parser_new(const struct tar_sink *sink, struct tar_parser **out, struct error *err)
{
    struct tar_parser *parser = mem_alloc(1, sizeof *parser, err);

    if (!parser)
        return -1;
    parser->sink = *sink;
    *out = parser;
    return 0;
}

void tar_parser_free(struct tar_parser *parser)
{
    if (!parser)
        return;
    buffer_release(&parser->extension);
    tar_member_release(&parser->member);
    mem_free(parser);
}

static void start_data(struct tar_parser *parser, enum state state, uint64_t size)
{
    parser->state = state;
    parser->left = size + (state == AT_SKIPPED ? tar_padding(size) : 0);
    parser->offset += TAR_BLOCK_SIZE + size + tar_padding(size);
}

static int start_member(struct tar_parser *parser, uint64_t size, struct error *err)
{
    const struct tar_sink *sink = &parser->sink;
    struct tar_member *member = &parser->member;

    if (tar_member_finish(member, parser->block, size, err) < 0)
        return -1;
    start_data(parser, member->kind == TAR_MEMBER_FILE ? AT_FILE : AT_SKIPPED, member->size);
    if (member->kind == TAR_MEMBER_FILE)
        return sink->begin(sink->context, buffer_text(&member->path), member->size, err);
    if (member->kind == TAR_MEMBER_LINK && sink->link(sink->context, buffer_text(&member->path),
                                                      buffer_text(&member->target), err) < 0)
        return -1;
    tar_member_release(member);
    return 0;
}

static int refuse_excess(struct error *err)
{
    return error_set(err, ERROR_BAD_FORMAT,
                     "the tar goes on after a block of zeros, which ends an archive; it is damaged "
                     "or two archives joined, so pack everything with one tar command");
}

static int read_header(struct tar_parser *parser, struct error *err)
{
    uint8_t type = parser->block[TAR_TYPE_OFFSET];
    uint64_t size;

    if (input_is_zero((struct bytes){parser->block, TAR_BLOCK_SIZE})) {
        parser->zero_blocks++;
        return 0;
    }
    if (parser->zero_blocks > 0)
        return refuse_excess(err);
    if (!tar_is_header(parser->block) || !tar_block_number(parser->block, TAR_SIZE, &size))
        return error_set(err, ERROR_BAD_FORMAT,
                         "the tar has a damaged header at byte %" PRIu64 "; make the archive again",
                         parser->offset);
    if (type == TAR_TYPE_PAX_GLOBAL || type == TAR_TYPE_GNU_LABEL) {
        start_data(parser, AT_SKIPPED, size);
        return 0;
    }
    if (type != TAR_TYPE_PAX && type != TAR_TYPE_GNU_LONG_NAME && type != TAR_TYPE_GNU_LONG_LINK)
        return start_member(parser, size, err);
    if (size > EXTENSION_MAX)
        return error_set(err, ERROR_TOO_LARGE,
                         "the tar has an extended header of %" PRIu64 " bytes; the limit is %d",
                         size, EXTENSION_MAX);
    buffer_clear(&parser->extension);
    start_data(parser, AT_EXTENSION, size);
    return 0;
}

/* The current state has all its bytes. The block still holds the header that began it. */
static int end_state(struct tar_parser *parser, struct error *err)
{
    struct bytes extension = {parser->extension.data, parser->extension.size};
    enum state ended = parser->state;

    parser->state = ended == AT_SKIPPED ? AT_HEADER : AT_SKIPPED;
    if (ended == AT_EXTENSION) {
        parser->left = tar_padding(extension.size);
        return tar_member_extend(&parser->member, parser->block[TAR_TYPE_OFFSET], extension, err);
    }
    if (ended == AT_FILE) {
        parser->left = tar_padding(parser->member.size);
        tar_member_release(&parser->member);
        return parser->sink.end(parser->sink.context, err);
    }
    return 0;
}

static int take(struct tar_parser *parser, struct bytes *input, struct error *err)
{
    struct bytes taken;

    if (parser->zero_blocks == TAR_END_SIZE / TAR_BLOCK_SIZE)
        return input_is_zero(input_take(input, input->size)) ? 0 : refuse_excess(err);
    if (parser->state == AT_HEADER) {
        if (!input_fill(input, parser->block, &parser->block_filled, TAR_BLOCK_SIZE))
            return 0;
        parser->block_filled = 0;
        return read_header(parser, err);
    }
    taken = input_take(input, parser->left);
    parser->left -= taken.size;
    if (parser->state == AT_EXTENSION)
        return buffer_append(&parser->extension, taken.data, taken.size, err);
    return parser->state == AT_FILE ? parser->sink.data(parser->sink.context, taken, err) : 0;
}

int tar_parser_push(struct tar_parser *parser, struct bytes input, struct error *err)
{
    for (;;) {
        bool has_ended = parser->state != AT_HEADER && parser->left == 0;

        if (!has_ended && input.size == 0)
            return 0;
        if ((has_ended ? end_state(parser, err) : take(parser, &input, err)) < 0)
            return -1;
    }
}

int tar_parser_finish(struct tar_parser *parser, struct error *err)
{
    const struct tar_member *member = &parser->member;

    if (parser->state == AT_FILE)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the tar is cut short in '%s': expected %" PRIu64 " bytes, found %" PRIu64
                         "; see whether tar failed, and send it again",
                         buffer_text(&member->path), member->size, member->size - parser->left);
    if (parser->zero_blocks < TAR_END_SIZE / TAR_BLOCK_SIZE)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the tar has no end marker, so files may be missing; see whether tar "
                         "failed, and send it again");
    return 0;
}
