#include "checkpoint/upload/file_upload.h"

#include <string.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/mem.h"
#include "checkpoint/catalog/cleanup_queue.h"
#include "checkpoint/record/file_reader.h"

/* To be resumable, an upload records how much of it is durable, and must first wait for all its
 * blobs to be stored. So it does that seldom: each time its size has doubled, but within these
 * steps, or after this time if it is slow. */
enum { SAVE_STEP_MIN = 16 << 20, SAVE_STEP_MAX = 1 << 30, SAVE_AFTER_US = 5000000 };

enum { COMPARE_STEP = 16 << 10 };

struct file_upload {
    struct store *store;
    const struct upload_request *request;
    struct upload_rows rows;
    struct blob_writer *writer;
    struct file_parser *file_parser;
    int64_t total;     /* The file's length, or -1. */
    uint64_t position; /* In the file. */
    uint64_t saved;    /* What the index says was received. */
    uint64_t tried;    /* The position at the last save. */
    int64_t tried_at;
    bool finished;
    /* When continuing: the stored start, which the body must equal up to `overlap_end`. */
    struct file_record *start;
    struct file_reader start_reader;
    uint64_t overlap_end;
};

static bool can_resume(const struct file_upload *upload)
{
    return upload->total >= 0 && !upload->rows.repeat;
}

static int save_start(struct file_upload *upload, bool last, struct error *err)
{
    struct file_record *record;
    struct buffer encoded = {0};
    uint64_t received;
    int rc = 0;

    if (file_parser_snapshot(upload->file_parser, last, &record, err) < 0)
        return -1;
    /* A range cannot be empty, so the last byte is always sent again. */
    received = record ? min_u64(record->bytes, (uint64_t)upload->total - 1) : 0;
    if (received > upload->saved) {
        rc = file_record_encode(record, &encoded, err);
        if (rc == 0)
            rc = index_upload_save(upload->store->index, &upload->rows, received,
                                   (struct bytes){encoded.data, encoded.size}, err);
        if (rc == 0)
            upload->saved = received;
    }
    upload->tried = upload->position;
    upload->tried_at = clock_steady_us();
    buffer_release(&encoded);
    file_record_free(record);
    return rc;
}

static bool save_is_due(const struct file_upload *upload)
{
    uint64_t unsaved = upload->position - upload->tried;

    if (!can_resume(upload) || unsaved < FILE_BLOB_SIZE ||
        upload->position == (uint64_t)upload->total)
        return false;
    return unsaved >= min_u64(max_u64(upload->tried, SAVE_STEP_MIN), SAVE_STEP_MAX) ||
           clock_steady_us() - upload->tried_at >= SAVE_AFTER_US;
}

static int replay_start(struct file_upload *upload, const struct buffer *encoded,
                        struct replay_observer observer, struct error *err)
{
    if (file_record_decode((struct bytes){encoded->data, encoded->size}, &upload->start, err) < 0)
        return -1;
    if (upload->start->bytes < upload->saved)
        return error_set(err, ERROR_DAMAGED, "its record is shorter than the index says");
    return file_parser_replay(upload->file_parser, upload->store, upload->start, upload->position,
                              observer, err);
}

static int discard_start(struct file_upload *upload, const char *reason, struct error *err)
{
    upload->saved = 0;
    return error_set_code(err, CODE_CANNOT_RESUME,
                          "the stored start of '%.300s' %s; send the file from its first byte",
                          upload->request->path, reason);
}

static int discard_if_damaged(struct file_upload *upload, struct error *err)
{
    if (err->kind != ERROR_DAMAGED)
        return -1;
    log_message(LOG_WARN, "the start of an upload is damaged: %s", err->message);
    return discard_start(upload, "is damaged", err);
}

static int compare_overlap(struct file_upload *upload, struct bytes input, struct error *err)
{
    uint64_t end = min_u64(upload->position + input.size, upload->overlap_end);
    uint8_t stored[COMPARE_STEP];

    for (uint64_t at = upload->position; at < end; at += COMPARE_STEP) {
        size_t size = min_u64(end - at, COMPARE_STEP);

        if (file_reader_original(&upload->start_reader, upload->start, at, stored, size, err) < 0)
            return discard_if_damaged(upload, err);
        if (memcmp(stored, input.data + (at - upload->position), size) != 0)
            return discard_start(upload, "has other bytes, as if the file was saved again", err);
    }
    return 0;
}

static int refuse_range(uint64_t received, struct upload_result *result, struct error *err)
{
    struct error cause = *err;

    if (json_take(json_pack("{s:I}", "received", (json_int_t)received), &result->body, err) == 0)
        *err = cause;
    return -1;
}

static int open_upload(struct file_upload *upload, struct buffer *start,
                       struct replay_observer observer, struct upload_result *result,
                       struct error *err)
{
    const struct upload_request *request = upload->request;
    struct upload_target target = {
        .run = request->run,
        .name = request->version,
        .attempt = request->attempt ? request->attempt : "",
        .owner = storage_owner(upload->store->storage),
        .path = request->path,
        .bytes = upload->total,
        .start = upload->position,
        .vouched = request->file_digest != NULL || request->is_delta,
    };
    uint64_t stored;
    int64_t rank;

    if (file_parser_rank(request, request->path, &rank, err) < 0)
        return -1;
    if (index_upload_begin(upload->store->index, &target, &upload->rows, start, &stored, err) < 0)
        return err->code == CODE_CANNOT_RESUME
                   ? refuse_range(file_resume_point(stored), result, err)
                   : -1;
    upload->saved = stored;
    /* A file that is sent again after it was whole is compared by its digest once it ends. */
    upload->overlap_end = upload->rows.repeat ? 0 : stored;
    if (blob_writer_open(upload->store->storage, upload->rows.file, &upload->writer, err) < 0 ||
        file_parser_new(upload->store, request,
                        (struct file_target){request->path, upload->writer, upload->writer,
                                             upload->rows.repeat ? upload->rows.version : 0},
                        &upload->file_parser, err) < 0)
        return -1;
    if (upload->position == 0 || replay_start(upload, start, observer, err) == 0)
        return 0;
    discard_if_damaged(upload, err);
    return err->code == CODE_CANNOT_RESUME ? refuse_range(0, result, err) : -1;
}

int file_upload_begin(struct store *store, const struct upload_request *request,
                      struct replay_observer observer, struct file_upload **out,
                      struct upload_result *result, struct error *err)
{
    struct file_upload *upload = mem_alloc(1, sizeof *upload, err);
    struct buffer start = {0};
    int rc;

    if (!upload)
        return -1;
    upload->store = store;
    upload->request = request;
    upload->total = request->has_range ? (int64_t)request->range_total : request->length;
    upload->position = request->has_range ? request->range_start : 0;
    upload->tried = upload->position;
    file_reader_init(&upload->start_reader, store, (struct bytes){0});
    upload->tried_at = clock_steady_us();
    rc = open_upload(upload, &start, observer, result, err);
    buffer_release(&start);
    if (rc < 0) {
        file_upload_close(upload, err->kind);
        return -1;
    }
    *out = upload;
    return 0;
}

int file_upload_feed(struct file_upload *upload, struct bytes input, struct error *err)
{
    if (compare_overlap(upload, input, err) < 0 ||
        file_parser_feed(upload->file_parser, input, err) < 0)
        return -1;
    upload->position += input.size;
    return save_is_due(upload) ? save_start(upload, false, err) : 0;
}

static json_t *entry_json(const struct upload_entry *entry, const struct file_record *record)
{
    json_t *warnings = json_array();
    json_t *body = json_pack("{s:s, s:I, s:s}", "path", entry->path, "bytes",
                             (json_int_t)entry->bytes, "format", entry->format);

    for (size_t i = 0; i < record->warning_count; i++) {
        json_t *warning = json_pack("{s:s}", "code", record->warnings[i].key);

        json_put(&warning, "detail", json_lossy_string(record->warnings[i].value));
        json_push(&warnings, warning);
    }
    json_put(&body, "rank", entry->rank == RANK_NONE ? json_null() : json_integer(entry->rank));
    json_put(&body, "tensor_count", json_integer((json_int_t)record->piece_count));
    json_put(&body, "warnings", warnings);
    return body;
}

int file_upload_finish(struct file_upload *upload, struct upload_result *result, struct error *err)
{
    const struct upload_request *request = upload->request;
    struct record_builder *builder = NULL;
    struct file_record *record = NULL;
    struct buffer encoded = {0};
    struct upload_entry entry;
    json_t *body = NULL;

    upload->finished =
        file_parser_end(upload->file_parser, &builder, err) == 0 &&
        blob_writer_flush(upload->writer, err) == 0 &&
        record_builder_take(builder, &record, err) == 0 &&
        file_parser_entry(request, request->path, record, &encoded, &entry, err) == 0 &&
        json_take(entry_json(&entry, record), &body, err) == 0 &&
        index_upload_finish(upload->store->index, &upload->rows, &entry, &result->created, err) ==
            0;
    if (upload->finished)
        result->body = body;
    else
        json_decref(body);
    buffer_release(&encoded);
    file_record_free(record);
    record_builder_free(builder);
    return upload->finished ? 0 : -1;
}

/* Whether the durable start of a failed upload is kept for resuming. It is not if the bytes were at
 * fault. After a full disk it is kept only if this request was itself resuming it. */
static bool start_outlives(const struct file_upload *upload, enum error_kind failure)
{
    bool continued = upload->request->has_range && upload->request->range_start > 0;

    if (failure == ERROR_BAD_FORMAT || failure == ERROR_TOO_LARGE || failure == ERROR_BAD_REQUEST)
        return false;
    return upload->saved > 0 &&
           (continued || failure == ERROR_NONE || failure == ERROR_UNAVAILABLE);
}

void file_upload_close(struct file_upload *upload, enum error_kind failure)
{
    struct error err;

    if (!upload)
        return;
    if (!upload->finished && failure == ERROR_NONE && can_resume(upload) &&
        save_start(upload, true, &err) < 0 && err.kind != ERROR_CONFLICT)
        log_message(LOG_WARN, "saving the start of an interrupted upload: %s", err.message);
    file_reader_release(&upload->start_reader);
    file_record_free(upload->start);
    file_parser_free(upload->file_parser);
    blob_writer_close(upload->writer);
    if (!upload->finished || upload->rows.staged)
        cleanup_queue_abandon(upload->store, &upload->rows, start_outlives(upload, failure));
    free(upload);
}
