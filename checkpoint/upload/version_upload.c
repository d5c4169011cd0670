#include "checkpoint/upload/version_upload.h"

#include "base/json.h"
#include "base/mem.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/names.h"
#include "checkpoint/upload/head.h"
#include "checkpoint/upload/staging.h"
#include "formats/tar/tar.h"

struct version_upload {
    struct store *store;
    const struct upload_request *request;
    struct staging *staging;
    struct head head;
    bool started;
    struct tar_parser *tar; /* NULL for a lone file. */
    bool skipping;          /* The tar's current member lies in a .git folder. */
    bool git_left_out;
};

int version_upload_begin(struct store *store, const struct upload_request *request,
                         struct version_upload **out, struct error *err)
{
    struct version_upload *upload;

    if (request->length == 0)
        return file_type_refuse(FILE_TYPE_EMPTY, err);
    if (commit_precheck(store, request->run, request->version, request->commit, err) < 0 ||
        !(upload = mem_alloc(1, sizeof *upload, err)))
        return -1;
    upload->store = store;
    upload->request = request;
    if (staging_open(store, request, &upload->staging, err) < 0) {
        version_upload_close(upload);
        return -1;
    }
    *out = upload;
    return 0;
}

void version_upload_close(struct version_upload *upload)
{
    if (!upload)
        return;
    tar_parser_free(upload->tar);
    staging_close(upload->staging);
    free(upload);
}

static bool skips(struct version_upload *upload, const char *path)
{
    upload->skipping = names_is_in_git(path);
    upload->git_left_out |= upload->skipping;
    return upload->skipping;
}

static int on_begin(void *context, const char *path, uint64_t size, struct error *err)
{
    struct version_upload *upload = context;

    (void)size;
    return skips(upload, path) ? 0 : staging_begin_file(upload->staging, path, err);
}

static int on_data(void *context, struct bytes bytes, struct error *err)
{
    struct version_upload *upload = context;

    return upload->skipping ? 0 : staging_feed(upload->staging, bytes, err);
}

static int on_end(void *context, struct error *err)
{
    struct version_upload *upload = context;

    return upload->skipping ? 0 : staging_end_file(upload->staging, err);
}

static int on_link(void *context, const char *path, const char *target, struct error *err)
{
    struct version_upload *upload = context;

    if (skips(upload, path))
        return 0;
    if (names_is_in_git(target))
        return error_set(err, ERROR_BAD_FORMAT,
                         "'%.300s' is a link into a .git folder, which is never stored; pack the "
                         "folder with tar -h --exclude=.git",
                         path);
    return staging_link(upload->staging, path, target, err);
}

static int take(struct version_upload *upload, struct bytes input, struct error *err)
{
    if (input.size == 0)
        return 0;
    return upload->tar ? tar_parser_push(upload->tar, input, err)
                       : staging_feed(upload->staging, input, err);
}

static int choose_reader(struct version_upload *upload, enum file_type content, struct error *err)
{
    struct tar_sink sink = {upload, on_begin, on_data, on_end, on_link};

    switch (content) {
    case FILE_TYPE_TAR:
        if (upload->request->has_rank)
            return error_set(err, ERROR_BAD_REQUEST,
                             "rank= is for one file; in a tar, put each rank's files into a "
                             "rank_N folder");
        return tar_parser_new(&sink, &upload->tar, err);
    case FILE_TYPE_SAFETENSORS:
        return staging_begin_file(upload->staging, "model.safetensors", err);
    case FILE_TYPE_CKPT:
    case FILE_TYPE_ENCRYPTED:
        return staging_begin_file(upload->staging, "model.ckpt", err);
    case FILE_TYPE_TORCH:
    case FILE_TYPE_TORCH_LEGACY:
        return staging_begin_file(upload->staging, "model.pt", err);
    default:
        file_type_refuse(content, err);
        return error_wrap(err, "the body");
    }
}

static int start(struct version_upload *upload, struct error *err)
{
    struct bytes head = head_bytes(&upload->head);

    upload->started = true;
    return choose_reader(upload, sniff(head), err) < 0 ? -1 : take(upload, head, err);
}

int version_upload_feed(struct version_upload *upload, struct bytes input, struct error *err)
{
    if (!upload->started) {
        if (!head_fill(&upload->head, &input))
            return 0;
        if (start(upload, err) < 0)
            return -1;
    }
    return take(upload, input, err);
}

static int commit(struct version_upload *upload, int64_t staged, struct upload_result *result,
                  struct error *err)
{
    struct commit_result outcome = {0};
    struct commit_options options = *upload->request->commit;
    int rc;

    options.git_left_out = upload->git_left_out;
    rc = commit_staged(upload->store, staged, &options, &outcome, err);
    if (rc == 0) {
        result->created = outcome.created;
        result->body = json_incref(outcome.manifest);
    } else if (outcome.missing_ranks) {
        result->body = json_pack("{s:O}", "missing_ranks", outcome.missing_ranks);
        if (!result->body)
            rc = error_no_memory(err);
    }
    commit_result_release(&outcome);
    return rc;
}

int version_upload_finish(struct version_upload *upload, struct upload_result *result,
                          struct error *err)
{
    int64_t staged;

    if (!upload->started && start(upload, err) < 0)
        return -1;
    if ((upload->tar ? tar_parser_finish(upload->tar, err)
                     : staging_end_file(upload->staging, err)) < 0 ||
        staging_finish(upload->staging, &staged, err) < 0)
        return -1;
    return commit(upload, staged, result, err);
}
