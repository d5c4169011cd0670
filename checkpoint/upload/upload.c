/* What every upload shares: the checks on its request, its length and its digest. */
#include "checkpoint/upload/upload.h"

#include <assert.h>
#include <inttypes.h>

#include "base/mem.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/names.h"
#include "checkpoint/upload/delta_decoder.h"
#include "checkpoint/upload/file_upload.h"
#include "checkpoint/upload/version_upload.h"
#include "storage/index/uploads.h"

struct upload {
    struct upload_request request; /* Its path and commit options point at the next two. */
    char path[LIMIT_PATH + 1];
    struct commit_options commit;
    /* One of these, until the upload is over. */
    struct file_upload *file;
    struct version_upload *version;
    struct delta_decoder *delta; /* NULL unless the body is one. */
    uint64_t fed; /* Bytes of the file, which request.length counts too once it was checked. */
    struct hasher body_hasher, file_hasher;
};

static int check_names(const char *version, const char *attempt, struct error *err)
{
    if (names_check("version", version, err) < 0)
        return -1;
    return attempt ? names_check_attempt(attempt, err) : 0;
}

/* A range also gives the length of a body that is sent in chunks. */
static int check_range(struct upload_request *request, struct error *err)
{
    uint64_t size = request->range_total - request->range_start;

    if (request->range_start >= request->range_total || request->range_total > INT64_MAX ||
        (request->length >= 0 && (uint64_t)request->length != size))
        return error_set(err, ERROR_BAD_REQUEST,
                         "Content-Range must be bytes A-(T-1)/T, with a body of T - A bytes");
    if (!request->path && request->range_start > 0)
        return error_set(err, ERROR_BAD_REQUEST,
                         "only an upload to files/PATH can be continued; send a whole version "
                         "from its first byte");
    request->length = (int64_t)size;
    return 0;
}

/* From here on the request's length is that of the bytes which the delta stands for. */
static int check_delta(struct upload_request *request, struct error *err)
{
    if (request->delta_bytes > INT64_MAX ||
        (request->has_range && request->range_total != request->delta_bytes))
        return error_set(err, ERROR_BAD_REQUEST,
                         "bytes= must be the size of the whole file, as Content-Range states it");
    request->length = request->has_range ? -1 : (int64_t)request->delta_bytes;
    return 0;
}

static int check_request(struct upload *upload, struct error *err)
{
    struct upload_request *request = &upload->request;

    if (request->path) {
        if (names_parse_path(request->path, upload->path, err) < 0)
            return -1;
        if (names_is_in_git(upload->path))
            return error_set_code(err, CODE_BAD_PATH,
                                  "the path '%.300s' is in a .git folder, which may hold "
                                  "credentials and is never stored; leave that folder out",
                                  upload->path);
        request->path = upload->path;
    } else {
        if (request->commit)
            upload->commit = *request->commit;
        request->attempt = request->attempt ? request->attempt : upload->commit.attempt;
        request->dry_run |= upload->commit.dry_run;
        upload->commit.attempt = request->attempt;
        upload->commit.dry_run = request->dry_run;
        request->commit = &upload->commit;
    }
    if (request->has_rank && request->rank >= LIMIT_RANKS)
        return error_set(err, ERROR_TOO_LARGE, "rank=%" PRIu64 " is past the last of %d ranks",
                         request->rank, LIMIT_RANKS);
    if (check_names(request->version, request->attempt, err) < 0 ||
        (request->is_delta && check_delta(request, err) < 0))
        return -1;
    return request->has_range ? check_range(request, err) : 0;
}

static void end_upload(struct upload *upload, enum error_kind failure)
{
    file_upload_close(upload->file, failure);
    version_upload_close(upload->version);
    delta_decoder_free(upload->delta);
    upload->file = NULL;
    upload->version = NULL;
    upload->delta = NULL;
}

static int refuse_length(const struct upload *upload, struct error *err)
{
    return error_set(err, ERROR_BAD_REQUEST, "%s is %s than the %" PRId64 " bytes that its %s",
                     upload->delta ? "what the delta describes" : "the body",
                     upload->fed > (uint64_t)upload->request.length ? "longer" : "shorter",
                     upload->request.length, upload->delta ? "request states" : "headers state");
}

static void see_start(void *context, struct bytes bytes)
{
    struct upload *upload = context;

    if (upload->request.file_digest)
        hasher_add(&upload->file_hasher, bytes.data, bytes.size);
    if (upload->delta)
        delta_decoder_add_start(upload->delta, bytes);
}

static int take(void *context, struct bytes input, struct error *err)
{
    struct upload *upload = context;

    upload->fed += input.size;
    if (upload->request.file_digest)
        hasher_add(&upload->file_hasher, input.data, input.size);
    if (upload->request.length >= 0 && upload->fed > (uint64_t)upload->request.length)
        return refuse_length(upload, err);
    return upload->file ? file_upload_feed(upload->file, input, err)
                        : version_upload_feed(upload->version, input, err);
}

/* The base comes first, so that one that is gone leaves no open version behind. */
static int open_upload(struct upload *upload, struct store *store, struct upload_result *result,
                       struct error *err)
{
    const struct upload_request *request = &upload->request;

    if (request->is_delta &&
        delta_decoder_new(store, request, take, upload, &upload->delta, err) < 0)
        return -1;
    if (!request->path)
        return version_upload_begin(store, request, &upload->version, err);
    return file_upload_begin(store, request, (struct replay_observer){upload, see_start},
                             &upload->file, result, err);
}

int upload_begin(struct store *store, const struct upload_request *request, struct upload **out,
                 struct upload_result *result, struct error *err)
{
    struct upload *upload = mem_alloc(1, sizeof *upload, err);

    if (!upload)
        return -1;
    upload->request = *request;
    hasher_init(&upload->body_hasher);
    hasher_init(&upload->file_hasher);
    if (check_request(upload, err) < 0 || open_upload(upload, store, result, err) < 0) {
        upload_close(upload);
        return -1;
    }
    *out = upload;
    return 0;
}

int upload_feed(struct upload *upload, const void *data, size_t size, struct error *err)
{
    struct bytes input = {data, size};
    int rc;

    assert(upload->file || upload->version);
    if (size == 0)
        return 0;
    if (upload->request.content_digest)
        hasher_add(&upload->body_hasher, data, size);
    rc = upload->delta ? delta_decoder_feed(upload->delta, input, err) : take(upload, input, err);
    if (rc < 0)
        end_upload(upload, err->kind);
    return rc;
}

static int check_digest(const struct upload *upload, struct hasher *hasher,
                        const struct digest *wanted, const char *header, struct error *err)
{
    struct digest actual = hasher_finish(hasher);
    char hex[DIGEST_HEX_SIZE];

    if (!wanted || digest_equal(&actual, wanted))
        return 0;
    digest_to_hex(&actual, hex);
    return error_set_code(err, CODE_DIGEST_MISMATCH,
                          "%.300s arrived with the SHA-256 %s, not the one in %s; send the file "
                          "again from its first byte",
                          upload->request.path ? upload->request.path : "the body", hex, header);
}

static int check_body(struct upload *upload, struct error *err)
{
    const struct upload_request *request = &upload->request;

    if (upload->delta && delta_decoder_finish(upload->delta, err) < 0)
        return -1;
    if (request->length >= 0 && upload->fed != (uint64_t)request->length)
        return refuse_length(upload, err);
    if (check_digest(upload, &upload->body_hasher, request->content_digest, "Content-Digest", err) <
        0)
        return -1;
    return check_digest(upload, &upload->file_hasher, request->file_digest, "Repr-Digest", err);
}

int upload_finish(struct upload *upload, struct upload_result *result, struct error *err)
{
    int rc;

    assert(upload->file || upload->version);
    rc = check_body(upload, err);
    if (rc == 0)
        rc = upload->file ? file_upload_finish(upload->file, result, err)
                          : version_upload_finish(upload->version, result, err);
    end_upload(upload, rc < 0 ? err->kind : ERROR_NONE);
    return rc;
}

void upload_close(struct upload *upload)
{
    if (!upload)
        return;
    end_upload(upload, ERROR_NONE);
    free(upload);
}

int upload_delete_file(struct store *store, const char *run, const char *version,
                       const char *attempt, const char *path, struct error *err)
{
    char clean[LIMIT_PATH + 1];

    if (check_names(version, attempt, err) < 0 || names_parse_path(path, clean, err) < 0)
        return -1;
    return index_upload_remove(store->index, run, version, attempt, clean, err);
}
