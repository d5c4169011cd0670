/* Joins the records of a .ckpt file into tensors, and checks its CRC. */
#include <inttypes.h>
#include <stdio.h>

#include "base/mem.h"
#include "base/table.h"
#include "formats/input.h"
#include "formats/mindspore/ckpt.h"
#include "formats/mindspore/ckpt_map.h"
#include "formats/mindspore/ckpt_scanner.h"
#include "formats/mindspore/crc.h"
#include "formats/parser_kind.h"

#define RANDOM_OP "random_op"

struct ckpt_parser {
    struct parser base;
    struct ckpt_scanner scanner;
    struct arena names;
    struct table numbers; /* From a name to the last tensor that had it. */
    size_t tensor_count;

    /* The tensor of the latest record. Its name is NULL before the first. */
    struct tensor tensor;
    uint64_t dims[LIMIT_DIMS];
    struct ckpt_map map;
    uint64_t received; /* Of its bytes. */
    bool is_open;      /* Between its `begin` and `end` events. */

    /* MindSpore leaves opaque records out of its sum; a view of ours sums every byte. */
    uint32_t crc, crc_without_opaque;
    bool saw_opaque, warned_repeated, warned_incremental;
    struct parser_summary summary;
};

/* Strings and opaque tensors state no size: they last until a record has another name. */
static bool is_open_ended(const struct tensor *tensor)
{
    return tensor->dtype == DTYPE_STR || tensor_is_opaque(tensor);
}

static int emit(struct ckpt_parser *parser, struct bytes bytes, bool is_content, struct error *err)
{
    const struct parser_sink *sink = &parser->base.sink;
    bool opaque = tensor_is_opaque(&parser->tensor);

    if (bytes.size == 0)
        return 0;
    parser->saw_opaque = parser->saw_opaque || opaque;
    parser->crc = crc_add(parser->crc, bytes.data, bytes.size);
    if (!parser->saw_opaque)
        parser->crc_without_opaque = parser->crc;
    else if (!opaque)
        parser->crc_without_opaque = crc_add(parser->crc_without_opaque, bytes.data, bytes.size);
    if (!is_content && !opaque)
        return sink->skeleton(sink->context, bytes, err);
    parser->received += bytes.size;
    return sink->data(sink->context, bytes, err);
}

static int warn_once(struct ckpt_parser *parser, bool *warned, const char *code, const char *cause,
                     struct error *err)
{
    char detail[ERROR_MESSAGE_SIZE];

    if (*warned)
        return 0;
    *warned = true;
    snprintf(detail, sizeof detail, "tensor '%.512s' %s", parser->tensor.name, cause);
    return parser->base.sink.warning(parser->base.sink.context, code, detail, err);
}

static int refuse_size(const struct tensor *tensor, uint64_t found, const char *advice,
                       struct error *err)
{
    char shape[SHAPE_TEXT_SIZE];

    return error_set(err, ERROR_BAD_FORMAT,
                     "tensor '%s' is %s %s: expected %" PRIu64 " bytes, found %" PRIu64 "; %s",
                     tensor->name, dtype_name(tensor->dtype), shape_text(tensor->shape, shape),
                     tensor->bytes, found, advice);
}

static int finish_map(struct ckpt_parser *parser, struct error *err)
{
    struct tensor *tensor = &parser->tensor;

    if (parser->map.dtype == DTYPE_NONE)
        return error_set(err, ERROR_BAD_FORMAT,
                         "hash table '%s' lacks its values or its statuses; save it again",
                         tensor->name);
    tensor->dtype = parser->map.dtype;
    tensor->shape = (struct shape){parser->map.ndim, parser->map.dims};
    if (!ckpt_map_is_incremental(&parser->map))
        return 0;
    tensor->flags |= TENSOR_INCREMENTAL;
    return warn_once(parser, &parser->warned_incremental, "incremental",
                     "is a hash table that lists only changed entries, so loading it may need the "
                     "earlier saves of this run",
                     err);
}

static int end_tensor(struct ckpt_parser *parser, struct error *err)
{
    struct tensor *tensor = &parser->tensor;

    if (!parser->is_open)
        return 0;
    if (is_open_ended(tensor))
        tensor->bytes = parser->received;
    if (parser->received != tensor->bytes)
        return refuse_size(tensor, parser->received,
                           "the file is cut short or lacks a record, so save or copy it again",
                           err);
    if (tensor->dtype == DTYPE_STR && tensor->bytes % 4 != 0)
        return error_set(err, ERROR_BAD_FORMAT,
                         "string '%s' has %" PRIu64 " bytes, but each character takes four",
                         tensor->name, tensor->bytes);
    if (tensor->flags & TENSOR_MAP && finish_map(parser, err) < 0)
        return -1;
    if (tensor->flags & TENSOR_RANDOM_OP) {
        parser->dims[0] = tensor->bytes;
        tensor->shape = (struct shape){1, parser->dims};
    }
    parser->is_open = false;
    return parser->base.sink.end(parser->base.sink.context, tensor, err);
}

/* What one record says of its tensor, borrowing from `head`. */
static int describe(const struct ckpt_head *head, struct tensor *out, struct error *err)
{
    struct bytes type = {(const uint8_t *)head->type, head->type_size};
    struct tensor tensor = {.name = head->tag, .dtype = DTYPE_U8};
    char shape[SHAPE_TEXT_SIZE];

    if (head->is_map || input_is(type, RANDOM_OP))
        tensor.flags = head->is_map ? TENSOR_MAP : TENSOR_RANDOM_OP;
    else
        tensor.dtype = ckpt_type_parse(type, &tensor.flags);
    if (tensor.dtype == DTYPE_NONE)
        return error_set(err, ERROR_BAD_FORMAT,
                         "tensor '%s' has the type '%s', which MindSpore is not known to write; "
                         "cast it or leave it out",
                         head->tag, head->type);
    if (!is_open_ended(&tensor)) {
        /* Up to MindSpore 2.2 a scalar has the dims [0]. Only its data tells it from a vector. */
        bool is_scalar = head->ndim == 1 && head->dims[0] == 0 && head->content_size > 0;

        tensor.shape = (struct shape){is_scalar ? 0 : head->ndim, head->dims};
        if (!shape_bytes(tensor.shape, tensor.dtype, &tensor.bytes))
            return error_set(err, ERROR_BAD_FORMAT,
                             "tensor '%s' declares the shape %s, whose size overflows; the file is "
                             "damaged, so save or copy it again",
                             head->tag, shape_text(tensor.shape, shape));
    }
    *out = tensor;
    return 0;
}

/* Takes the description from the tensor's first record. */
static int adopt(struct ckpt_parser *parser, const struct tensor *first, size_t *replaces,
                 struct error *err)
{
    struct tensor *tensor = &parser->tensor;
    char *name;

    if (parser->tensor_count == LIMIT_TENSORS)
        return error_set(err, ERROR_TOO_LARGE, "the file has more tensors than the limit, %d",
                         LIMIT_TENSORS);
    name = arena_strdup(&parser->names, first->name, err);
    if (!name)
        return -1;
    if (!table_get_text(&parser->numbers, name, replaces))
        *replaces = PARSER_NO_TENSOR;
    if (table_put_text(&parser->numbers, name, parser->tensor_count++, err) < 0)
        return -1;
    *tensor = *first;
    tensor->name = name;
    memcpy(parser->dims, parser->scanner.head.dims, first->shape.ndim * sizeof *parser->dims);
    tensor->shape.dims = parser->dims;
    if (tensor->dtype == DTYPE_BF16 && tensor->bytes > 0 &&
        parser->scanner.head.content_size == 2 * tensor->bytes) {
        tensor->flags |= TENSOR_WIDE_BF16;
        tensor->bytes *= 2;
    }
    if (tensor->flags & TENSOR_MAP)
        parser->map = (struct ckpt_map){0};
    parser->received = 0;
    return 0;
}

static int begin_tensor(struct ckpt_parser *parser, const struct tensor *first,
                        struct bytes framing, struct error *err)
{
    const struct parser_sink *sink = &parser->base.sink;
    bool opaque = tensor_is_opaque(first);
    size_t replaces;

    if (end_tensor(parser, err) < 0 || adopt(parser, first, &replaces, err) < 0)
        return -1;
    if (replaces != PARSER_NO_TENSOR &&
        warn_once(parser, &parser->warned_repeated, "repeated_tensor",
                  "is saved more than once; as in MindSpore, the last one counts", err) < 0)
        return -1;
    if (!opaque && emit(parser, framing, false, err) < 0)
        return -1;
    parser->is_open = true;
    if (sink->begin(sink->context, &parser->tensor, replaces, err) < 0)
        return -1;
    return opaque ? emit(parser, framing, false, err) : 0;
}

static int continue_tensor(struct ckpt_parser *parser, const struct tensor *next,
                           struct bytes framing, struct error *err)
{
    const struct tensor *tensor = &parser->tensor;

    if (next->dtype != tensor->dtype ||
        next->flags != (tensor->flags & ~(uint32_t)TENSOR_WIDE_BF16) ||
        !shape_equal(next->shape, tensor->shape))
        return error_set(err, ERROR_BAD_FORMAT,
                         "tensor '%s' has neighbouring records that differ in type or shape; give "
                         "each tensor a name of its own",
                         tensor->name);
    return emit(parser, framing, false, err);
}

static int on_head(struct ckpt_parser *parser, struct bytes framing, struct error *err)
{
    const struct ckpt_head *head = &parser->scanner.head;
    const struct tensor *tensor = &parser->tensor;
    bool continues = tensor->name && strcmp(tensor->name, head->tag) == 0;
    struct tensor described;

    if (describe(head, &described, err) < 0 ||
        (continues ? continue_tensor : begin_tensor)(parser, &described, framing, err) < 0)
        return -1;
    if (head->is_map)
        return ckpt_map_head(&parser->map, head, err);
    if (!is_open_ended(tensor) && head->content_size > tensor->bytes - parser->received)
        return refuse_size(tensor, parser->received + head->content_size,
                           continues ? "is it saved twice under one name?"
                                     : "the file is damaged, so save or copy it again",
                           err);
    return 0;
}

static int on_trailer(struct ckpt_parser *parser, struct bytes trailer, struct error *err)
{
    uint64_t stated = 0;

    if (end_tensor(parser, err) < 0)
        return -1;
    /* The value has ten bytes. One too large to read stays too large to match. */
    for (size_t i = strlen(CKPT_TRAILER_MARK); i < trailer.size; i++)
        stated = stated >> 56 ? UINT64_MAX : stated << 8 | trailer.data[i];
    parser_compare_crc(&parser->summary, stated,
                       stated == parser->crc ? parser->crc : parser->crc_without_opaque);
    return parser->base.sink.skeleton(parser->base.sink.context, trailer, err);
}

static int on_token(struct ckpt_parser *parser, struct ckpt_token token, struct error *err)
{
    const struct tensor *tensor = &parser->tensor;

    switch (token.kind) {
    case CKPT_TOKEN_HEAD:
        return on_head(parser, token.bytes, err);
    case CKPT_TOKEN_CONTENT:
        if (tensor->flags & TENSOR_MAP)
            ckpt_map_content(&parser->map, token.bytes);
        return emit(parser, token.bytes, true, err);
    case CKPT_TOKEN_END:
        if (!is_open_ended(tensor) && parser->received == tensor->bytes &&
            end_tensor(parser, err) < 0)
            return -1;
        return emit(parser, token.bytes, false, err);
    case CKPT_TOKEN_TRAILER:
        return on_trailer(parser, token.bytes, err);
    default:
        return 0;
    }
}

static int push(struct parser *base, struct bytes input, struct error *err)
{
    struct ckpt_parser *parser = (struct ckpt_parser *)base;
    struct ckpt_token token;

    do {
        if (ckpt_scanner_next(&parser->scanner, &input, &token, err) < 0 ||
            on_token(parser, token, err) < 0)
            return -1;
    } while (token.kind != CKPT_TOKEN_NONE);
    return 0;
}

static int finish(struct parser *base, struct parser_summary *out, struct error *err)
{
    struct ckpt_parser *parser = (struct ckpt_parser *)base;
    /* A tensor that lacks bytes makes a better message than the record that broke off. */
    bool lacks_bytes = parser->received < parser->tensor.bytes;

    if ((!lacks_bytes && ckpt_scanner_finish(&parser->scanner, err) < 0) ||
        end_tensor(parser, err) < 0)
        return -1;
    *out = parser->summary;
    return 0;
}

static void release(struct parser *base)
{
    struct ckpt_parser *parser = (struct ckpt_parser *)base;

    table_release(&parser->numbers);
    arena_release(&parser->names);
    mem_free(parser);
}

struct parser *ckpt_parser_new(struct error *err)
{
    static const struct parser_kind KIND = {push, finish, release, NULL};
    struct ckpt_parser *parser = mem_alloc(1, sizeof *parser, err);

    if (!parser)
        return NULL;
    parser->base.kind = &KIND;
    return &parser->base;
}
