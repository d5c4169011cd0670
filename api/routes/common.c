#include "api/routes/common.h"

#include "api/http/download.h"
#include "base/checked.h"

enum { PAGE_DEFAULT = 1000, PAGE_MAX = 250000 };

int route_page(const struct http_request *req, struct page *out, struct error *err)
{
    const char *after = http_request_parameter(req, "after");
    uint64_t limit = PAGE_DEFAULT;

    if (http_request_number(req, "limit", 1, INT32_MAX, &limit, err) < 0)
        return -1;
    *out = (struct page){.limit = min_u64(limit, PAGE_MAX),
                         .after = after,
                         .limited = http_request_parameter(req, "limit") != NULL};
    return 0;
}

int route_name_version(struct http_request *req, const char *name, const char *id,
                       struct error *err)
{
    if (http_reply_lasting_header(req, "Checkpoint-Version", name, err) < 0)
        return -1;
    return id && *id ? http_reply_lasting_header(req, "Checkpoint-Id", id, err) : 0;
}

int route_open_version(struct http_request *req, struct version **out, struct error *err)
{
    struct version *version = NULL;

    if (version_open_for_reader(req->store, req->run, http_request_capture(req, "version"),
                                http_request_parameter(req, "attempt"), &version, err) < 0)
        return -1;
    if (route_name_version(req, version->row.name, version->row.id, err) < 0) {
        version_close(version);
        return -1;
    }
    *out = version;
    return 0;
}

static int read_view(void *view, uint64_t offset, void *buffer, size_t size, struct error *err)
{
    return view_read(view, offset, buffer, size, err);
}

static void close_view(void *view)
{
    view_close(view);
}

int route_reply_view(struct http_request *req, struct view *view, const char *reference,
                     bool moving, struct error *err)
{
    const struct view_info *info = view_info(view);
    const struct http_download download = {
        .stream = {.state = view, .size = info->size, .read = read_view, .close = close_view},
        .content_type = info->content_type,
        .file_name = info->file_name,
        .etag = *info->etag ? info->etag : NULL,
        .pinned_id = moving ? info->version_id : NULL,
        .secret = http_request_header(req, "Checkpoint-Key") != NULL,
    };

    if (!moving && download.etag && http_request_resumes_blindly(req) &&
        view_check_resumable(view, reference, err) < 0) {
        if (*info->version_id)
            http_reply_problem_member(req, "id", json_string(info->version_id));
        view_close(view);
        return -1;
    }
    if (http_reply_download(req, &download, err) < 0)
        return -1;
    if (!http_request_is_head(req))
        view_note_download(view);
    view_expect_end(view, req->reply.stream_start + req->reply.stream_length);
    if (info->tensor_dtype &&
        (http_reply_header(req, "Tensor-Dtype", info->tensor_dtype, err) < 0 ||
         http_reply_header(req, "Tensor-Shape", info->tensor_shape, err) < 0))
        return -1;
    return 0;
}

int route_reply_freed(struct http_request *req, uint64_t bytes, struct error *err)
{
    return http_reply_json(req, 200, json_pack("{s:I}", "freed_bytes", (json_int_t)bytes), err);
}
