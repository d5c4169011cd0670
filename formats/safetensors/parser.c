/* Gathers a safetensors file's header, deals the rest out to its tensors, and checks its CRC. */
#include <inttypes.h>
#include <stdio.h>

#include "base/endian.h"
#include "base/limits.h"
#include "base/mem.h"
#include "base/text.h"
#include "formats/input.h"
#include "formats/mindspore/crc.h"
#include "formats/parser_kind.h"
#include "formats/safetensors/index.h"

enum { LENGTH_SIZE = 8 };

struct safetensors_parser {
    struct parser base;
    uint64_t offset; /* Bytes taken. */
    uint8_t length[LENGTH_SIZE];
    size_t length_filled;
    uint64_t header_size;
    struct buffer header; /* Grows as the header arrives, and is let go once it is read. */
    bool has_index;
    struct safetensors_index index;
    size_t current;    /* The open tensor, or the count after the last. */
    uint64_t received; /* Of its bytes. */
    struct bytes stated_crc;
    bool crc_marked;
    struct crc_part *parts; /* NULL unless the file states a CRC. */
};

/* Begins tensors until one has bytes to wait for. */
static int begin_next(struct safetensors_parser *parser, struct error *err)
{
    const struct parser_sink *sink = &parser->base.sink;

    parser->received = 0;
    for (; parser->current < parser->index.tensor_count; parser->current++) {
        const struct tensor *tensor = &parser->index.tensors[parser->current];

        if (sink->begin(sink->context, tensor, PARSER_NO_TENSOR, err) < 0)
            return -1;
        if (tensor->bytes > 0)
            break;
        if (sink->end(sink->context, tensor, err) < 0)
            return -1;
    }
    return 0;
}

/* See `marks_crc` in struct safetensors_contents. */
static bool has_marked_crc(const struct buffer *header)
{
    static const char KEY[] = "\"" SAFETENSORS_CRC_KEY "\":\"";
    const uint8_t *end = header->data + header->size;
    const uint8_t *at = memmem(header->data, header->size, KEY, strlen(KEY));

    if (at)
        at = memchr(at + strlen(KEY), '"', (size_t)(end - at) - strlen(KEY));
    return at && at + 1 < end && at[1] == ' ';
}

static int read_index(struct safetensors_parser *parser, struct error *err)
{
    const struct parser_sink *sink = &parser->base.sink;
    struct safetensors_index *index = &parser->index;

    parser->crc_marked = has_marked_crc(&parser->header);
    if (safetensors_index_read(index, (struct bytes){parser->header.data, parser->header.size},
                               err) < 0)
        return -1;
    buffer_release(&parser->header);
    parser->has_index = true;
    for (size_t i = 0; i < index->metadata_count; i++) {
        if (input_is(index->metadata[i].key, SAFETENSORS_CRC_KEY))
            parser->stated_crc = index->metadata[i].value;
        if (sink->metadata(sink->context, index->metadata[i].key, index->metadata[i].value, err) <
            0)
            return -1;
    }
    if (parser->stated_crc.data) {
        parser->parts = mem_alloc(index->tensor_count, sizeof *parser->parts, err);
        if (!parser->parts)
            return -1;
    }
    return begin_next(parser, err);
}

static int take_length(struct safetensors_parser *parser, struct bytes *input, struct error *err)
{
    const struct parser_sink *sink = &parser->base.sink;

    if (!input_fill(input, parser->length, &parser->length_filled, LENGTH_SIZE))
        return 0;
    parser->header_size = endian_load_u64le(parser->length);
    /* No writer makes a header of 4 GiB, so such a length is damage rather than size. */
    if (parser->header_size < strlen("{}") || parser->header_size > UINT32_MAX)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the file declares a header of %" PRIu64 " bytes, where safetensors "
                         "allows 2 to %d; it is damaged, so save or copy it again",
                         parser->header_size, LIMIT_SAFETENSORS_HEADER);
    if (parser->header_size > LIMIT_SAFETENSORS_HEADER)
        return error_set(err, ERROR_TOO_LARGE,
                         "the file declares a header of %" PRIu64 " bytes, and the limit is %d; "
                         "save its tensors in several files",
                         parser->header_size, LIMIT_SAFETENSORS_HEADER);
    return sink->skeleton(sink->context, (struct bytes){parser->length, LENGTH_SIZE}, err);
}

static int take_header(struct safetensors_parser *parser, struct bytes *input, struct error *err)
{
    const struct parser_sink *sink = &parser->base.sink;
    struct bytes taken = input_take(input, parser->header_size - parser->header.size);

    if (buffer_append(&parser->header, taken.data, taken.size, err) < 0 ||
        sink->skeleton(sink->context, taken, err) < 0)
        return -1;
    return parser->header.size == parser->header_size ? read_index(parser, err) : 0;
}

static int take_data(struct safetensors_parser *parser, struct bytes *input, struct error *err)
{
    const struct parser_sink *sink = &parser->base.sink;
    const struct tensor *tensor = &parser->index.tensors[parser->current];
    struct bytes taken = input_take(input, tensor->bytes - parser->received);

    if (parser->parts)
        crc_part_add(&parser->parts[parser->current], taken.data, taken.size);
    parser->received += taken.size;
    if (sink->data(sink->context, taken, err) < 0)
        return -1;
    if (parser->received < tensor->bytes)
        return 0;
    parser->current++;
    return sink->end(sink->context, tensor, err) < 0 ? -1 : begin_next(parser, err);
}

static int push(struct parser *base, struct bytes input, struct error *err)
{
    struct safetensors_parser *parser = (struct safetensors_parser *)base;
    int rc = 0;

    parser->offset += input.size;
    while (rc == 0 && input.size > 0) {
        if (parser->length_filled < LENGTH_SIZE)
            rc = take_length(parser, &input, err);
        else if (!parser->has_index)
            rc = take_header(parser, &input, err);
        else if (parser->current < parser->index.tensor_count)
            rc = take_data(parser, &input, err);
        else
            break; /* The excess is only counted, so that the refusal can give the real size. */
    }
    return rc;
}

static int check_size(const struct safetensors_parser *parser, struct error *err)
{
    const struct safetensors_index *index = &parser->index;
    uint64_t expected = LENGTH_SIZE + parser->header_size + index->data_size;

    if (!parser->has_index)
        return error_set(err, ERROR_BAD_FORMAT,
                         "the file is cut short in its header: expected at least %" PRIu64
                         " bytes, found %" PRIu64 "; save or copy it again",
                         expected, parser->offset);
    if (parser->current < index->tensor_count)
        return error_set(
            err, ERROR_BAD_FORMAT,
            "the file is cut short in tensor '%s': expected %" PRIu64 " bytes, found %" PRIu64
            " (the file should have %" PRIu64 " and has %" PRIu64 "); save or copy it again",
            index->tensors[parser->current].name, index->tensors[parser->current].bytes,
            parser->received, expected, parser->offset);
    if (parser->offset > expected)
        return error_set(err, ERROR_BAD_FORMAT,
                         "expected the file to end at %" PRIu64 " bytes, after tensor '%s', but it "
                         "has %" PRIu64 "; save or copy it again",
                         expected,
                         parser->current > 0 ? index->tensors[parser->current - 1].name : "",
                         parser->offset);
    return 0;
}

static int check_crc(const struct safetensors_parser *parser, struct parser_summary *out,
                     struct error *err)
{
    const struct safetensors_index *index = &parser->index;
    const char *text = (const char *)parser->stated_crc.data, *cause = NULL;
    uint32_t computed = 0;
    uint64_t stated = 0;
    struct error problem;

    if (!text_parse_u64(text, parser->stated_crc.size, &stated)) {
        cause = "is not a decimal number";
    } else if (crc_of_safetensors(index->tensors, parser->parts, index->tensor_count, &computed,
                                  &problem) < 0) {
        if (problem.kind != ERROR_IMPOSSIBLE) {
            *err = problem;
            return -1;
        }
        cause = "cannot be right, since none is defined for a negative integer scalar";
    }
    parser_compare_crc(out, stated, computed);
    out->crc_marked = parser->crc_marked;
    if (cause) {
        out->crc = CRC_MISMATCH;
        snprintf(out->crc_detail, sizeof out->crc_detail, "the file's CRC %s", cause);
    }
    return 0;
}

static int finish(struct parser *base, struct parser_summary *out, struct error *err)
{
    const struct safetensors_parser *parser = (struct safetensors_parser *)base;

    if (check_size(parser, err) < 0)
        return -1;
    return parser->parts ? check_crc(parser, out, err) : 0;
}

static void release(struct parser *base)
{
    struct safetensors_parser *parser = (struct safetensors_parser *)base;

    buffer_release(&parser->header);
    safetensors_index_release(&parser->index);
    mem_free(parser->parts);
    mem_free(parser);
}

struct parser *safetensors_parser_new(struct error *err)
{
    static const struct parser_kind KIND = {push, finish, release, NULL};
    struct safetensors_parser *parser = mem_alloc(1, sizeof *parser, err);

    if (!parser)
        return NULL;
    parser->base.kind = &KIND;
    return &parser->base;
}
