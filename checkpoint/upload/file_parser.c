#include "checkpoint/upload/file_parser.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/endian.h"
#include "base/mem.h"
#include "checkpoint/record/file_reader.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/upload/head.h"
#include "formats/mindspore/ckpt.h"
#include "layouts/mindspore/strategy.h"

enum { REPLAY_BLOCK = 256 << 10 };

/* Bytes of memory that reading takes, for each byte of a safetensors header and of a strategy. */
enum { HEADER_COST = 4, DOCUMENT_COST = 8 };

struct intake {
    const struct upload_request *request;
    const char *path;
    struct blob_writer *writer, *weights_writer;
    struct head head;
    struct budget_hold memory;
    uint64_t taken;
    /* The rest is set once the head was looked at. */
    struct record_builder *builder;
    enum content content;
    enum file_kind kind;
    struct parser *parser;  /* Only for weights. */
    struct buffer document; /* What may be a strategy is told from the whole of it. */
};

int intake_new(struct budget *budget, const struct upload_request *request, const char *path,
               struct blob_writer *writer, struct blob_writer *weights_writer, struct intake **out,
               struct error *err)
{
    struct intake *intake = mem_alloc(1, sizeof *intake, err);

    if (!intake)
        return -1;
    intake->memory.budget = budget;
    intake->request = request;
    intake->path = path;
    intake->writer = writer;
    intake->weights_writer = weights_writer;
    *out = intake;
    return 0;
}

void intake_free(struct intake *intake)
{
    if (!intake)
        return;
    parser_free(intake->parser);
    record_builder_free(intake->builder);
    buffer_release(&intake->document);
    budget_hold_release(&intake->memory);
    free(intake);
}

static int name_file(const struct intake *intake, struct error *err)
{
    return error_wrap(err, "%.300s", intake->path);
}

/* What a file that is named like weights will be if it turns out sound; FILE_KIND_OTHER if it
 * cannot. A merged strategy has the format of its inputs, so JSON may be named .ckpt. */
static enum file_kind expected_kind(enum content content, bool has_key)
{
    switch (content) {
    case CONTENT_CKPT:
        return FILE_KIND_CKPT;
    case CONTENT_SAFETENSORS:
        return FILE_KIND_SAFETENSORS;
    case CONTENT_ENCRYPTED:
        return has_key ? FILE_KIND_CKPT : FILE_KIND_LOCKED;
    case CONTENT_STRATEGY:
    case CONTENT_GROUP:
    case CONTENT_JSON:
        return FILE_KIND_STRATEGY;
    default:
        return FILE_KIND_OTHER;
    }
}

bool intake_holds_weights(enum file_kind kind)
{
    return kind == FILE_KIND_CKPT || kind == FILE_KIND_SAFETENSORS || kind == FILE_KIND_LOCKED;
}

static int keep_document(struct intake *intake, struct bytes input, struct error *err)
{
    if (intake->document.size + input.size <= LIMIT_DOCUMENT)
        return buffer_append(&intake->document, input.data, input.size, err);
    if (intake->content == CONTENT_JSON)
        return content_refuse(intake->content, err);
    return error_set(err, ERROR_TOO_LARGE, "a strategy or group file has at most %d bytes",
                     LIMIT_DOCUMENT);
}

/* Goes by what has arrived, never by a declared size. Beside the builder there are the parser's
 * tables and the encoded record, which for safetensors follow the header. */
static int charge_memory(struct intake *intake, struct error *err)
{
    size_t size = record_builder_weight(intake->builder);

    if (intake->kind == FILE_KIND_SAFETENSORS)
        size +=
            HEADER_COST * min_u64(intake->taken, endian_load_u64le(head_bytes(&intake->head).data));
    else
        size += size / 2;
    return budget_hold_raise(&intake->memory, size + DOCUMENT_COST * intake->document.size, err);
}

static int take(struct intake *intake, struct bytes input, struct error *err)
{
    if (input.size == 0)
        return 0;
    if (intake->kind == FILE_KIND_STRATEGY && keep_document(intake, input, err) < 0)
        return -1;
    intake->taken += input.size;
    if (charge_memory(intake, err) < 0)
        return -1;
    if (intake->parser && parser_push(intake->parser, input, err) < 0)
        return -1;
    if (intake->parser && intake->content != CONTENT_ENCRYPTED)
        return 0;
    return record_builder_add_verbatim(intake->builder, input, err);
}

/* MindSpore writes no records for a rank that has nothing to save. A save that died looks the same,
 * so the file is not taken, but the user learns how to go on. */
static int refuse_content(const struct intake *intake, struct error *err)
{
    struct bytes head = head_bytes(&intake->head);
    bool only_trailer =
        head.size == CKPT_TRAILER_SIZE && memcmp(head.data, "crc_num", strlen("crc_num")) == 0;
    int64_t rank;

    if (intake_rank(intake->request, intake->path, &rank, err) < 0)
        return -1;
    if (rank == RANK_NONE || (head.size > 0 && !only_trailer))
        return content_refuse(intake->content, err);
    return error_set_code(err, ERROR_BAD_FORMAT, "not_weights",
                          "expected weights, but it is empty; either its save did not finish or, "
                          "as under remove_redundancy, the rank had nothing to save: then leave "
                          "the file out and commit with allow_missing=ranks");
}

static int start(struct intake *intake, struct error *err)
{
    struct blob_writer *writer;
    struct bytes key = {0};
    enum file_kind kind;

    intake->content = sniff(head_bytes(&intake->head));
    kind = expected_kind(intake->content, intake->request->key.size > 0);
    if (path_promises_weights(intake->path)) {
        if (kind == FILE_KIND_OTHER)
            return refuse_content(intake, err);
        intake->kind = kind;
        if (intake->content == CONTENT_ENCRYPTED)
            key = intake->request->key;
    }
    writer = intake_holds_weights(intake->kind) ? intake->weights_writer : intake->writer;
    if (record_builder_new(writer, intake->path, key, &intake->builder, err) < 0)
        return -1;
    if (intake_holds_weights(intake->kind)) {
        struct parser_sink sink = record_builder_sink(intake->builder);

        if (parser_new(intake->content, key, &sink, &intake->parser, err) < 0)
            return -1;
    } else if (intake_holds_weights(kind) &&
               record_builder_warn(intake->builder, "not_read_as_weights",
                                   "it looks like weights, but is merely kept, since its name "
                                   "ends in neither .ckpt nor .safetensors",
                                   err) < 0) {
        return -1;
    }
    return take(intake, head_bytes(&intake->head), err);
}

int intake_feed(struct intake *intake, struct bytes input, struct error *err)
{
    if (!intake->builder) {
        if (input.size == 0 || !head_fill(&intake->head, &input))
            return 0;
        if (start(intake, err) < 0)
            return name_file(intake, err);
    }
    return take(intake, input, err) < 0 ? name_file(intake, err) : 0;
}

int intake_replay(struct intake *intake, struct store *store, const struct file_record *record,
                  uint64_t size, struct error *err)
{
    uint8_t *block = mem_resize(NULL, REPLAY_BLOCK, 1, err);
    struct file_reader reader;
    int rc = block ? 0 : -1;

    file_reader_init(&reader, store, (struct bytes){0});
    for (uint64_t offset = 0; offset < size && rc == 0; offset += REPLAY_BLOCK) {
        size_t step = min_u64(size - offset, REPLAY_BLOCK);

        if (file_reader_original(&reader, record, offset, block, step, err) < 0)
            rc = name_file(intake, err);
        else
            rc = intake_feed(intake, (struct bytes){block, step}, err);
    }
    file_reader_release(&reader);
    free(block);
    return rc;
}

int intake_snapshot(struct intake *intake, bool last, struct file_record **out, struct error *err)
{
    *out = NULL;
    return intake->builder ? record_builder_snapshot(intake->builder, last, out, err) : 0;
}

static int judge_crc(struct intake *intake, const struct parser_summary *summary, struct error *err)
{
    /* A sum of plaintext says something about it, and both warnings and errors are written down. */
    const char *detail = summary->cipher == CIPHER_NONE ? summary->crc_detail
                                                        : "its CRC does not match its plaintext";
    char text[sizeof summary->crc_detail + 80];

    if (summary->crc != CRC_MISMATCH)
        return 0;
    if (!intake->request->ignore_crc && !path_is_unified_part(intake->path))
        return error_set_code(err, ERROR_BAD_FORMAT, "crc_mismatch",
                              "%s; copy or save the file again, or pass ignore_crc=true if it is "
                              "intact, as files from MindSpore's converters can be",
                              detail);
    snprintf(text, sizeof text, "%s; it is kept because %s", detail,
             intake->request->ignore_crc ? "of ignore_crc" : "unified parts carry stale sums");
    return record_builder_warn(intake->builder, "crc_mismatch", text, err);
}

static int identify_document(struct intake *intake, struct error *err)
{
    enum strategy_file_kind kind;

    if (strategy_identify((struct bytes){intake->document.data, intake->document.size}, &kind,
                          err) < 0)
        return -1;
    if (kind == STRATEGY_FILE_NONE && intake->content == CONTENT_JSON)
        return content_refuse(intake->content, err);
    if (kind == STRATEGY_FILE_NONE)
        return error_set(err, ERROR_BAD_FORMAT,
                         "it begins like %s, but is cut short or damaged; copy it again",
                         content_name(intake->content));
    intake->kind = kind == STRATEGY_FILE_GROUP ? FILE_KIND_GROUP : FILE_KIND_STRATEGY;
    return 0;
}

static int prove(struct intake *intake, struct error *err)
{
    struct parser_summary summary = {0};

    if (!intake->builder && start(intake, err) < 0)
        return -1;
    if (intake->parser &&
        (parser_finish(intake->parser, &summary, err) < 0 || judge_crc(intake, &summary, err) < 0))
        return -1;
    if (intake->kind == FILE_KIND_STRATEGY && identify_document(intake, err) < 0)
        return -1;
    if (intake->kind == FILE_KIND_LOCKED &&
        record_builder_warn(intake->builder, "unverified",
                            "it is encrypted and came without Checkpoint-Key, so it is kept "
                            "unread and has no views",
                            err) < 0)
        return -1;
    return record_builder_end(intake->builder, intake->kind, summary.cipher, err);
}

int intake_end(struct intake *intake, struct record_builder **out, struct error *err)
{
    if (prove(intake, err) < 0)
        return name_file(intake, err);
    *out = intake->builder;
    intake->builder = NULL;
    return 0;
}

enum file_kind intake_kind(const struct intake *intake)
{
    return intake->kind;
}

int intake_rank(const struct upload_request *request, const char *path, int64_t *out,
                struct error *err)
{
    if (!path_promises_weights(path))
        *out = RANK_NONE;
    else if (request->has_rank)
        *out = (int64_t)request->rank;
    else
        return path_rank(path, out, err);
    return 0;
}

int intake_entry(const struct upload_request *request, const char *path,
                 const struct file_record *record, struct buffer *encoded, struct upload_entry *out,
                 struct error *err)
{
    int64_t rank = RANK_NONE;

    buffer_clear(encoded);
    if ((intake_holds_weights(record->kind) && intake_rank(request, path, &rank, err) < 0) ||
        file_record_encode(record, encoded, err) < 0)
        return -1;
    *out = (struct upload_entry){
        .path = path,
        .format = file_kind_name(record->kind),
        .rank = rank,
        .bytes = record->bytes,
        .digest = file_record_digest(record),
        .record = {encoded->data, encoded->size},
        .locked = record->kind == FILE_KIND_LOCKED,
    };
    return 0;
}
