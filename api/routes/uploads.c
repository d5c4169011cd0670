/* Uploading files and whole versions, taking a file out again, and commit; and the digests that
 * tell a client what it need not upload. */
#include <string.h>

#include "api/routes/common.h"
#include "api/routes/routes.h"
#include "api/routes/upload_headers.h"
#include "base/checked.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/names.h"
#include "checkpoint/report/report.h"
#include "checkpoint/upload/upload.h"

/* An upload with everything that it borrows. It lives in the request's arena. */
struct receiving {
    struct http_request *req;
    struct upload *upload;
    struct upload_request request;
    struct commit_options commit;
    struct digest content_digest, file_digest;
    uint8_t key[VIEW_KEY_MAX];
    struct view_other base;
};

/* Whether the parameter is about the body, and so is none of commit's. */
static bool is_about_body(const char *name)
{
    static const char *const NAMES[] = {"rank", "ignore_crc", "delta", "bytes", "base"};

    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (strcmp(name, NAMES[i]) == 0)
            return true;
    }
    return false;
}

static int read_commit_options(const struct http_request *req, struct commit_options *options,
                               struct error *err)
{
    for (size_t i = 0; i < req->query.count; i++) {
        const struct http_pair *pair = &req->query.items[i];

        if (!is_about_body(pair->name) &&
            commit_options_set(options, pair->name, pair->value, err) < 0)
            return -1;
    }
    options->precondition = req->precondition;
    return options->replace ? grant_require_scope(&req->grant, SCOPE_ADMIN, "replace=true", err)
                            : 0;
}

static int read_key(const struct http_request *req, struct receiving *receiving, struct error *err)
{
    const char *hex = http_request_header(req, "Checkpoint-Key");
    size_t size = hex ? strlen(hex) / 2 : 0;

    if (hex && ((size != 16 && size != 24 && size != 32) || !hex_decode(hex, receiving->key, size)))
        return error_set(err, ERROR_BAD_REQUEST,
                         "Checkpoint-Key must be a key of 16, 24 or 32 bytes, in hex");
    receiving->request.key = (struct bytes){receiving->key, size};
    return 0;
}

/* The right to the base is judged by its name alone, so a refusal tells nothing about it. */
static int read_delta(const struct http_request *req, struct receiving *receiving,
                      struct error *err)
{
    const char *base = http_request_parameter(req, "base");
    struct upload_request *request = &receiving->request;
    bool has_bytes = http_request_parameter(req, "bytes") != NULL;

    if (http_request_flag(req, "delta", &request->is_delta, err) < 0 ||
        http_request_number(req, "bytes", 0, INT64_MAX, &request->delta_bytes, err) < 0)
        return -1;
    if (request->is_delta != has_bytes || (base && !request->is_delta))
        return error_set(err, ERROR_BAD_REQUEST,
                         "a body that is a delta needs delta=true and bytes=, the size of the "
                         "file; any other body takes neither those nor base=");
    if (!base)
        return 0;
    if (names_parse_run_version(base, receiving->base.run, receiving->base.reference, err) < 0)
        return error_wrap(err, "base=%.200s", base);
    request->base_run = receiving->base.run;
    request->base_reference = receiving->base.reference;
    return grant_require_run(&req->grant, request->base_run, err);
}

static int read_request(const struct http_request *req, struct receiving *receiving,
                        struct error *err)
{
    const char *digest = http_request_header(req, "Content-Digest");
    const char *file_digest = http_request_header(req, "Repr-Digest");
    const char *range = http_request_header(req, "Content-Range");
    struct upload_request *request = &receiving->request;

    *request = (struct upload_request){
        .run = req->run,
        .version = http_request_capture(req, "version"),
        .attempt = http_request_parameter(req, "attempt"),
        .path = http_request_capture(req, "path"),
        .length = req->length,
        .content_digest = digest ? &receiving->content_digest : NULL,
        .file_digest = file_digest ? &receiving->file_digest : NULL,
        .has_rank = http_request_parameter(req, "rank") != NULL,
        .has_range = range != NULL,
        .watch = http_request_watch(req),
    };
    if (!request->path) {
        if (read_commit_options(req, &receiving->commit, err) < 0)
            return -1;
        request->commit = &receiving->commit;
        request->dry_run = receiving->commit.dry_run;
    }
    if (http_request_flag(req, "ignore_crc", &request->ignore_crc, err) < 0 ||
        http_request_number(req, "rank", 0, LIMIT_RANKS - 1, &request->rank, err) < 0 ||
        (digest &&
         upload_parse_digest("Content-Digest", digest, &receiving->content_digest, err) < 0) ||
        (file_digest &&
         upload_parse_digest("Repr-Digest", file_digest, &receiving->file_digest, err) < 0) ||
        (range && upload_parse_range(range, &request->range_start, &request->range_total, err) < 0))
        return -1;
    return read_delta(req, receiving, err) < 0 ? -1 : read_key(req, receiving, err);
}

/* Takes over `members`, which may be NULL, and fails. */
static int refuse_with(struct http_request *req, json_t *members)
{
    const char *key = NULL;
    json_t *value = NULL;

    json_object_foreach (members, key, value)
        http_reply_problem_member(req, key, json_incref(value));
    json_decref(members);
    return -1;
}

/* Takes over the manifest. */
static int reply_manifest(struct http_request *req, bool created, json_t *manifest,
                          struct error *err)
{
    if (route_name_version(req, http_request_capture(req, "version"),
                           json_string_value(json_object_get(manifest, "id")), err) < 0) {
        json_decref(manifest);
        return -1;
    }
    return http_reply_json(req, created ? 201 : 200, manifest, err);
}

static int write_upload(void *state, const void *data, size_t size, struct error *err)
{
    struct receiving *receiving = state;

    if (upload_feed(receiving->upload, data, size, err) == 0)
        return 0;
    /* The body disagreed with the stored start, which is gone now. */
    if (err->code == CODE_CANNOT_RESUME)
        http_reply_problem_member(receiving->req, "received", json_integer(0));
    return -1;
}

static int finish_upload(void *state, struct http_request *req, struct error *err)
{
    struct receiving *receiving = state;
    struct upload_result result = {0};

    if (upload_finish(receiving->upload, &result, err) < 0)
        return refuse_with(req, result.body);
    if (receiving->request.path)
        return http_reply_json(req, result.created ? 201 : 200, result.body, err);
    return reply_manifest(req, result.created, result.body, err);
}

static void close_upload(void *state)
{
    struct receiving *receiving = state;

    upload_close(receiving->upload);
    explicit_bzero(receiving->key, sizeof receiving->key);
}

static int put_upload(struct http_request *req, struct error *err)
{
    struct receiving *receiving = arena_alloc(&req->arena, 1, sizeof *receiving, err);
    struct upload_result result = {0};

    if (!receiving)
        return -1;
    receiving->req = req;
    /* From here the request closes it, whatever happens. */
    http_request_receive(req,
                         (struct http_sink){receiving, write_upload, finish_upload, close_upload});
    if (read_request(req, receiving, err) < 0 ||
        upload_begin(req->store, &receiving->request, &receiving->upload, &result, err) < 0)
        return refuse_with(req, result.body);
    return 0;
}

/* Unlike a download, this does not make retention spare the version: nobody will be back for it. */
static int get_digests(struct http_request *req, struct error *err)
{
    struct version *version = NULL;
    json_t *body = NULL;
    int rc = -1;

    if (version_open(req->store, req->run, http_request_capture(req, "version"), NULL, &version,
                     err) == 0 &&
        route_name_version(req, version->row.name, version->row.id, err) == 0 &&
        report_file_digests(version, http_request_capture(req, "path"), &body, err) == 0)
        rc = http_reply_json(req, 200, body, err);
    version_close(version);
    return rc;
}

static int delete_file(struct http_request *req, struct error *err)
{
    if (upload_delete_file(req->store, req->run, http_request_capture(req, "version"),
                           http_request_parameter(req, "attempt"),
                           http_request_capture(req, "path"), err) < 0)
        return -1;
    return http_reply_empty(req, 204);
}

static int post_commit(struct http_request *req, struct error *err)
{
    struct commit_options options = {.body = http_request_body(req)};
    struct commit_result result = {0};
    int rc = -1;

    if (read_commit_options(req, &options, err) < 0)
        return -1;
    if (commit_open(req->store, req->run, http_request_capture(req, "version"), &options, &result,
                    err) == 0)
        rc = reply_manifest(req, result.created, json_incref(result.manifest), err);
    else if (result.missing_ranks)
        http_reply_problem_member(req, "missing_ranks", json_incref(result.missing_ranks));
    commit_result_release(&result);
    return rc;
}

#define COMMIT "layout ranks allow_missing* allow* files attempt replace dry_run"
#define BODY " rank ignore_crc delta bytes base"

const struct http_route upload_routes[] = {
    {"PUT", VERSION_PATH, put_upload, COMMIT BODY, .scope = SCOPE_WRITE, .load = LOAD_UPLOAD,
     .flags = ROUTE_STREAMS_BODY | ROUTE_CONDITIONAL},
    {"PUT", VERSION_PATH "/files/{path*}", put_upload, "attempt" BODY, .scope = SCOPE_WRITE,
     .load = LOAD_UPLOAD, .flags = ROUTE_STREAMS_BODY},
    {"GET", VERSION_PATH "/digests/{path*}", get_digests, .scope = SCOPE_READ, .load = LOAD_WORK},
    {"DELETE", VERSION_PATH "/files/{path*}", delete_file, "attempt", .scope = SCOPE_WRITE},
    {"POST", VERSION_PATH "/commit", post_commit, COMMIT " if_latest", .max_body = LIMIT_SMALL_BODY,
     .scope = SCOPE_WRITE, .load = LOAD_WORK, .flags = ROUTE_CONDITIONAL},
    {0},
};
