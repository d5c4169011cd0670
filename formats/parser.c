#include "formats/parser.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "formats/parser_kind.h"

static int ignore_bytes(void *context, struct bytes bytes, struct error *err)
{
    (void)context, (void)bytes, (void)err;
    return 0;
}

static int ignore_begin(void *context, const struct tensor *tensor, size_t replaces,
                        struct error *err)
{
    (void)context, (void)tensor, (void)replaces, (void)err;
    return 0;
}

static int ignore_end(void *context, const struct tensor *tensor, struct error *err)
{
    (void)context, (void)tensor, (void)err;
    return 0;
}

static int ignore_storage(void *context, uint64_t size, const struct parser_view *views,
                          size_t count, struct error *err)
{
    (void)context, (void)size, (void)views, (void)count, (void)err;
    return 0;
}

static int ignore_storage_end(void *context, struct error *err)
{
    (void)context, (void)err;
    return 0;
}

static int ignore_metadata(void *context, struct bytes key, struct bytes value, struct error *err)
{
    (void)context, (void)key, (void)value, (void)err;
    return 0;
}

static int ignore_frame(void *context, const struct cipher_frame *frame, struct error *err)
{
    (void)context, (void)frame, (void)err;
    return 0;
}

static int ignore_warning(void *context, const char *code, const char *detail, struct error *err)
{
    (void)context, (void)code, (void)detail, (void)err;
    return 0;
}

static struct parser_sink completed(const struct parser_sink *sink)
{
    return (struct parser_sink){
        .context = sink->context,
        .skeleton = sink->skeleton ? sink->skeleton : ignore_bytes,
        .begin = sink->begin ? sink->begin : ignore_begin,
        .data = sink->data ? sink->data : ignore_bytes,
        .end = sink->end ? sink->end : ignore_end,
        .storage = sink->storage ? sink->storage : ignore_storage,
        .storage_end = sink->storage_end ? sink->storage_end : ignore_storage_end,
        .metadata = sink->metadata ? sink->metadata : ignore_metadata,
        .frame = sink->frame ? sink->frame : ignore_frame,
        .warning = sink->warning ? sink->warning : ignore_warning,
    };
}

int parser_new(enum file_type content, struct bytes key, const struct parser_sink *sink,
               struct parser **out, struct error *err)
{
    struct parser *parser = NULL;

    if (content == FILE_TYPE_CKPT)
        parser = ckpt_parser_new(err);
    else if (content == FILE_TYPE_SAFETENSORS)
        parser = safetensors_parser_new(err);
    else if (content == FILE_TYPE_ENCRYPTED)
        parser = encrypted_parser_new(sink, key, err);
    else if (content == FILE_TYPE_TORCH)
        parser = torch_zip_parser_new(err);
    else if (content == FILE_TYPE_TORCH_LEGACY)
        parser = torch_legacy_parser_new(err);
    else
        file_type_refuse(content, err);
    if (!parser)
        return -1;
    parser->sink = completed(sink);
    *out = parser;
    return 0;
}

int parser_push(struct parser *parser, struct bytes input, struct error *err)
{
    return parser->kind->push(parser, input, err);
}

int parser_finish(struct parser *parser, struct parser_summary *out, struct error *err)
{
    struct parser_summary summary = {0};

    if (parser->kind->finish(parser, &summary, err) < 0)
        return -1;
    *out = summary;
    return 0;
}

size_t parser_weight(const struct parser *parser)
{
    return parser->kind->weight ? parser->kind->weight(parser) : 0;
}

void parser_free(struct parser *parser)
{
    if (parser)
        parser->kind->free(parser);
}

void parser_compare_crc(struct parser_summary *summary, uint64_t stated, uint32_t computed)
{
    summary->crc = stated == computed ? CRC_GOOD : CRC_MISMATCH;
    if (summary->crc == CRC_MISMATCH)
        snprintf(summary->crc_detail, sizeof summary->crc_detail,
                 "the file states the CRC %" PRIu64 ", but its contents give %" PRIu32, stated,
                 computed);
}

int parser_check_name(struct bytes name, struct error *err)
{
    enum { SHOWN = 80 };
    int shown = name.size < SHOWN ? (int)name.size : SHOWN;

    if (name.size > LIMIT_TENSOR_NAME)
        return error_set(err, ERROR_TOO_LARGE,
                         "the name of tensor '%.*s...' has %zu bytes; the limit is %d", shown,
                         (const char *)name.data, name.size, LIMIT_TENSOR_NAME);
    if (memchr(name.data, 0, name.size) || !text_is_utf8(name.data, name.size))
        return error_set(err, ERROR_BAD_FORMAT,
                         "the name of tensor '%.*s' holds a NUL or is not UTF-8; rename it", shown,
                         (const char *)name.data);
    return 0;
}
