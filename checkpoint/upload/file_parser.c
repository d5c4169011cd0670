#include "checkpoint/upload/file_parser.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/endian.h"
#include "base/mem.h"
#include "base/text.h"
#include "checkpoint/record/file_reader.h"
#include "checkpoint/survey/mindspore.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/upload/head.h"
#include "formats/mindspore/ckpt.h"
#include "layouts/mindspore/strategy.h"

enum { REPLAY_BLOCK = 256 << 10 };

/* Bytes of memory that reading takes, for each byte of a safetensors header and of a strategy. */
enum { HEADER_COST = 4, DOCUMENT_COST = 8 };

struct file_parser {
    const struct upload_request *request;
    struct index *index;
    struct file_target target;
    struct head head;
    struct budget_hold memory;
    uint64_t taken;
    /* The rest is set once the head was looked at. */
    struct blob_writer *writer;
    struct record_builder *builder;
    enum file_type content;
    enum file_kind kind;
    struct parser *parser;  /* Only for weights. */
    struct buffer document; /* What may be a strategy is told from the whole of it. */
};

int file_parser_new(struct store *store, const struct upload_request *request,
                    struct file_target target, struct file_parser **out, struct error *err)
{
    struct file_parser *file_parser = mem_alloc(1, sizeof *file_parser, err);

    if (!file_parser)
        return -1;
    file_parser->memory.budget = store->budget;
    file_parser->request = request;
    file_parser->index = store->index;
    file_parser->target = target;
    *out = file_parser;
    return 0;
}

void file_parser_free(struct file_parser *file_parser)
{
    if (!file_parser)
        return;
    parser_free(file_parser->parser);
    record_builder_free(file_parser->builder);
    buffer_release(&file_parser->document);
    budget_hold_release(&file_parser->memory);
    free(file_parser);
}

static int name_file(const struct file_parser *file_parser, struct error *err)
{
    return error_wrap(err, "%.300s", file_parser->target.path);
}

/* What a file that is named like weights will be if it turns out sound; FILE_KIND_OTHER if it
 * cannot. A merged strategy has the format of its inputs, so JSON may be named .ckpt. */
static enum file_kind expected_kind(enum file_type content, bool has_key)
{
    switch (content) {
    case FILE_TYPE_CKPT:
        return FILE_KIND_CKPT;
    case FILE_TYPE_SAFETENSORS:
        return FILE_KIND_SAFETENSORS;
    case FILE_TYPE_ENCRYPTED:
        return has_key ? FILE_KIND_CKPT : FILE_KIND_UNVERIFIED;
    case FILE_TYPE_TORCH:
    case FILE_TYPE_TORCH_LEGACY:
        return FILE_KIND_TORCH;
    case FILE_TYPE_STRATEGY:
    case FILE_TYPE_GROUP:
    case FILE_TYPE_JSON:
        return FILE_KIND_STRATEGY;
    default:
        return FILE_KIND_OTHER;
    }
}

static int keep_document(struct file_parser *file_parser, struct bytes input, struct error *err)
{
    if (file_parser->document.size + input.size <= LIMIT_DOCUMENT)
        return buffer_append(&file_parser->document, input.data, input.size, err);
    if (file_parser->content == FILE_TYPE_JSON)
        return file_type_refuse(file_parser->content, err);
    return error_set(err, ERROR_TOO_LARGE, "a strategy or group file has at most %d bytes",
                     LIMIT_DOCUMENT);
}

/* Goes by what has arrived, never by a declared size. Beside the builder there are the parser's
 * tables and the encoded record, which for safetensors follow the header. */
static int charge_memory(struct file_parser *file_parser, struct error *err)
{
    size_t size = record_builder_weight(file_parser->builder);

    if (file_parser->kind == FILE_KIND_SAFETENSORS)
        size += HEADER_COST *
                min_u64(file_parser->taken, endian_load_u64le(head_bytes(&file_parser->head).data));
    else
        size += size / 2 + (file_parser->parser ? parser_weight(file_parser->parser) : 0);
    return budget_hold_raise(&file_parser->memory,
                             size + DOCUMENT_COST * file_parser->document.size, err);
}

static int take(struct file_parser *file_parser, struct bytes input, struct error *err)
{
    if (input.size == 0)
        return 0;
    if (file_parser->kind == FILE_KIND_STRATEGY && keep_document(file_parser, input, err) < 0)
        return -1;
    file_parser->taken += input.size;
    if (charge_memory(file_parser, err) < 0)
        return -1;
    if (file_parser->parser && parser_push(file_parser->parser, input, err) < 0)
        return -1;
    if (file_parser->parser && file_parser->content != FILE_TYPE_ENCRYPTED)
        return 0;
    return record_builder_add_verbatim(file_parser->builder, input, err);
}

/* MindSpore writes no records for a rank that has nothing to save. A save that died looks the same,
 * so the file is not taken, but the user learns how to go on. */
static int refuse_content(const struct file_parser *file_parser, struct error *err)
{
    struct bytes head = head_bytes(&file_parser->head);
    bool only_trailer =
        head.size == CKPT_TRAILER_SIZE && memcmp(head.data, "crc_num", strlen("crc_num")) == 0;
    int64_t rank;

    if (file_parser_rank(file_parser->request, file_parser->target.path, &rank, err) < 0)
        return -1;
    if (rank == RANK_NONE || (head.size > 0 && !only_trailer))
        return file_type_refuse(file_parser->content, err);
    return error_set_code(err, CODE_NOT_WEIGHTS,
                          "expected weights, but it is empty; either its save did not finish or, "
                          "as under remove_redundancy, the rank had nothing to save: then leave "
                          "the file out and commit with allow_missing=ranks");
}

/* Lightning and Stable Diffusion name their torch.save files .ckpt too. */
static bool is_unread_pickle(const struct file_parser *file_parser)
{
    return path_names_pickle(file_parser->target.path) &&
           (file_parser->content == FILE_TYPE_ZIP || file_parser->content == FILE_TYPE_PICKLE);
}

/* `kind` is what the content of a file that is merely kept looks like. */
static int warn_if_unread(struct file_parser *file_parser, enum file_kind kind, struct error *err)
{
    const char *why = NULL;

    if (kind == FILE_KIND_TORCH)
        why = "it repeats a file that an earlier release stored unread, so it is merely kept";
    else if (file_kind_holds_weights(kind))
        why = "it looks like weights, but is merely kept, since its name ends in neither .ckpt "
              "nor .safetensors";
    else if (is_unread_pickle(file_parser))
        why = "it is a zip or a pickle, but does not begin as torch.save's do, so it is merely "
              "kept; if PyTorch loads it, save it again with torch.save";
    return why ? record_builder_warn(file_parser->builder, "not_read_as_weights", why, err) : 0;
}

static int repeats_verbatim(const struct file_parser *file_parser, bool *out, struct error *err)
{
    const struct file_target *target = &file_parser->target;
    struct file_record *record = NULL;
    struct arena arena = {0};
    struct file_row row;
    int rc;

    *out = false;
    if (!target->repeats)
        return 0;
    rc = index_file_find(file_parser->index, target->repeats, target->path, &arena, &row, err);
    if (rc == 0 && file_kind_from_name(row.format) == FILE_KIND_OTHER)
        rc = file_record_load(file_parser->index, row.seq, &record, err);
    *out = record && file_record_is_verbatim(record);
    file_record_free(record);
    arena_release(&arena);
    return rc < 0 && err->kind != ERROR_NOT_FOUND ? -1 : 0;
}

const struct blob_writer *file_parser_writer(const struct file_parser *file_parser)
{
    return file_parser->writer;
}

static int start(struct file_parser *file_parser, struct error *err)
{
    struct bytes key = {0};
    bool verbatim;
    enum file_kind kind;

    file_parser->content = sniff(head_bytes(&file_parser->head));
    kind = expected_kind(file_parser->content, file_parser->request->key.size > 0);
    file_parser->writer = file_parser->target.writer;
    if (kind == FILE_KIND_TORCH) {
        /* Loaders go by that name, and would fail on it. */
        if (path_promises_weights(file_parser->target.path) &&
            !path_names_pickle(file_parser->target.path))
            return file_type_refuse(file_parser->content, err);
        if (repeats_verbatim(file_parser, &verbatim, err) < 0)
            return -1;
        file_parser->kind = verbatim ? FILE_KIND_OTHER : kind;
    } else if (path_promises_weights(file_parser->target.path) && !is_unread_pickle(file_parser)) {
        if (kind == FILE_KIND_OTHER)
            return refuse_content(file_parser, err);
        file_parser->kind = kind;
        if (file_parser->content == FILE_TYPE_ENCRYPTED)
            key = file_parser->request->key;
        if (file_kind_holds_weights(kind))
            file_parser->writer = file_parser->target.weights_writer;
    }
    if (record_builder_new(file_parser->writer, file_parser->target.path, key,
                           &file_parser->builder, err) < 0)
        return -1;
    if (file_kind_holds_weights(file_parser->kind)) {
        struct parser_sink sink = record_builder_sink(file_parser->builder);

        if (parser_new(file_parser->content, key, &sink, &file_parser->parser, err) < 0)
            return -1;
    } else if (warn_if_unread(file_parser, kind, err) < 0) {
        return -1;
    }
    return take(file_parser, head_bytes(&file_parser->head), err);
}

int file_parser_feed(struct file_parser *file_parser, struct bytes input, struct error *err)
{
    if (!file_parser->builder) {
        if (input.size == 0 || !head_fill(&file_parser->head, &input))
            return 0;
        if (start(file_parser, err) < 0)
            return name_file(file_parser, err);
    }
    return take(file_parser, input, err) < 0 ? name_file(file_parser, err) : 0;
}

int file_parser_replay(struct file_parser *file_parser, struct store *store,
                       const struct file_record *record, uint64_t size,
                       struct replay_observer observer, struct error *err)
{
    uint8_t *block = mem_resize(NULL, REPLAY_BLOCK, 1, err);
    struct file_reader reader;
    int rc = block ? 0 : -1;

    file_reader_init(&reader, store, (struct bytes){0});
    for (uint64_t offset = 0; offset < size && rc == 0; offset += REPLAY_BLOCK) {
        size_t step = min_u64(size - offset, REPLAY_BLOCK);

        if (file_reader_original(&reader, record, offset, block, step, err) < 0)
            rc = name_file(file_parser, err);
        else
            rc = file_parser_feed(file_parser, (struct bytes){block, step}, err);
        if (rc == 0 && observer.see)
            observer.see(observer.context, (struct bytes){block, step});
    }
    file_reader_release(&reader);
    free(block);
    return rc;
}

int file_parser_snapshot(struct file_parser *file_parser, bool last, struct file_record **out,
                         struct error *err)
{
    *out = NULL;
    return file_parser->builder ? record_builder_snapshot(file_parser->builder, last, out, err) : 0;
}

static int judge_crc(struct file_parser *file_parser, const struct parser_summary *summary,
                     struct error *err)
{
    /* A sum of plaintext says something about it, and both warnings and errors are written down. */
    const char *detail = summary->cipher == CIPHER_NONE ? summary->crc_detail
                                                        : "its CRC does not match its plaintext";
    char text[sizeof summary->crc_detail + 80];

    if (summary->crc != CRC_MISMATCH)
        return 0;
    /* MindSpore copies a source file's sum into the parts that it merges. */
    if (!file_parser->request->ignore_crc &&
        (summary->crc_marked || !mindspore_is_unified_part(file_parser->target.path)))
        return error_set_code(err, CODE_CRC_MISMATCH,
                              "%s; copy or save the file again, or pass ignore_crc=true if it is "
                              "intact, as files from MindSpore's converters can be",
                              detail);
    snprintf(text, sizeof text, "%s; it is kept because %s", detail,
             file_parser->request->ignore_crc ? "of ignore_crc" : "unified parts carry stale sums");
    return record_builder_warn(file_parser->builder, "crc_mismatch", text, err);
}

/* What a PyTorch file proved to be. One with no tensors, such as scheduler.pt, holds no weights. */
static int judge_torch(struct file_parser *file_parser, struct parser_summary *summary,
                       struct error *err)
{
    const struct torch_summary *torch = &summary->torch;
    char text[sizeof torch->unread + 80];
    const char *why = torch->unread;

    if (!*why && summary->crc == CRC_MISMATCH && !file_parser->request->ignore_crc)
        why = TORCH_FAILS_CRC;
    if (*why) {
        file_parser->kind = FILE_KIND_OTHER;
        summary->crc = CRC_ABSENT;
        snprintf(text, sizeof text, "it is kept, but none of its tensors is read: %s", why);
        return record_builder_warn(file_parser->builder, "not_read_as_weights", text, err);
    }
    if (torch->is_run)
        file_parser->kind = FILE_KIND_DISTCP;
    else if (torch->first_tensor_count == 0 && !text_ends_with(file_parser->target.path, ".distcp"))
        file_parser->kind = FILE_KIND_OTHER;
    return 0;
}

static int identify_document(struct file_parser *file_parser, struct error *err)
{
    enum strategy_file_kind kind;

    if (strategy_identify((struct bytes){file_parser->document.data, file_parser->document.size},
                          &kind, err) < 0)
        return -1;
    if (kind == STRATEGY_FILE_NONE && file_parser->content == FILE_TYPE_JSON)
        return file_type_refuse(file_parser->content, err);
    if (kind == STRATEGY_FILE_NONE)
        return error_set(err, ERROR_BAD_FORMAT,
                         "it begins like %s, but is cut short or damaged; copy it again",
                         file_type_name(file_parser->content));
    file_parser->kind = kind == STRATEGY_FILE_GROUP ? FILE_KIND_GROUP : FILE_KIND_STRATEGY;
    return 0;
}

static int prove(struct file_parser *file_parser, struct error *err)
{
    struct parser_summary summary = {0};

    if (!file_parser->builder && start(file_parser, err) < 0)
        return -1;
    if (file_parser->parser &&
        (parser_finish(file_parser->parser, &summary, err) < 0 ||
         (file_parser->kind == FILE_KIND_TORCH && judge_torch(file_parser, &summary, err) < 0) ||
         judge_crc(file_parser, &summary, err) < 0))
        return -1;
    if (file_parser->kind == FILE_KIND_STRATEGY && identify_document(file_parser, err) < 0)
        return -1;
    if (file_parser->kind == FILE_KIND_UNVERIFIED &&
        record_builder_warn(file_parser->builder, "unverified",
                            "it is encrypted and came without Checkpoint-Key, so it is kept "
                            "unread and has no views",
                            err) < 0)
        return -1;
    return record_builder_end(file_parser->builder, file_parser->kind, &summary, err);
}

int file_parser_end(struct file_parser *file_parser, struct record_builder **out, struct error *err)
{
    if (prove(file_parser, err) < 0)
        return name_file(file_parser, err);
    *out = file_parser->builder;
    file_parser->builder = NULL;
    return 0;
}

int file_parser_rank(const struct upload_request *request, const char *path, int64_t *out,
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

int file_parser_entry(const struct upload_request *request, const char *path,
                      const struct file_record *record, struct buffer *encoded,
                      struct upload_entry *out, struct error *err)
{
    int64_t rank = RANK_NONE;

    buffer_clear(encoded);
    /* Ranks save pickles of all sorts, so only the survey can tell whether a path gives a rank. */
    if (file_kind_is_pytorch(record->kind))
        rank = request->has_rank ? (int64_t)request->rank : RANK_NONE;
    else if (file_kind_holds_weights(record->kind) &&
             file_parser_rank(request, path, &rank, err) < 0)
        return -1;
    if (file_record_encode(record, encoded, err) < 0)
        return -1;
    *out = (struct upload_entry){
        .path = path,
        .format = file_kind_name(record->kind),
        .rank = rank,
        .bytes = record->bytes,
        .digest = file_record_digest(record),
        .record = {encoded->data, encoded->size},
        .unverified = record->kind == FILE_KIND_UNVERIFIED,
    };
    return 0;
}
