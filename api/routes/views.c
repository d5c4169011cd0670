/* Downloads, and the reports that take the same parameters. */
#include <string.h>

#include "api/routes/common.h"
#include "api/routes/routes.h"
#include "checkpoint/report/report.h"

/* What every handler here begins with. A zeroed one is safe to release. */
struct reading {
    struct view_request request;
    struct version *version;
};

static bool is_view_parameter(const char *name)
{
    return strcmp(name, "attempt") != 0 && strcmp(name, "limit") != 0 && strcmp(name, "after") != 0;
}

static int reading_init(struct reading *reading, struct http_request *req,
                        enum view_subject subject, const char *name, struct error *err)
{
    struct view_param *params = arena_alloc(&req->arena, req->query.count, sizeof *params, err);
    struct view_query query = {
        .subject = subject,
        .name = name,
        .params = params,
        .key = http_request_header(req, "Checkpoint-Key"),
        .output_key = http_request_header(req, "Checkpoint-Output-Key"),
    };

    if (!params)
        return -1;
    for (size_t i = 0; i < req->query.count; i++) {
        const struct http_pair *pair = &req->query.items[i];

        if (is_view_parameter(pair->name))
            params[query.param_count++] = (struct view_param){pair->name, pair->value};
    }
    if (view_request_parse(&query, &reading->request, err) < 0)
        return -1;
    if (*reading->request.other.run &&
        grant_require_run(&req->grant, reading->request.other.run, err) < 0)
        return -1;
    return route_open_version(req, &reading->version, err);
}

static void reading_release(struct reading *reading)
{
    view_request_release(&reading->request);
    version_close(reading->version);
}

static int reply_sha256(struct http_request *req, struct view *view, struct error *err)
{
    char *line = arena_alloc(&req->arena, DIGEST_HEX_SIZE, 1, err);
    struct digest digest;
    int rc = line ? view_sha256(view, &digest, err) : -1;

    view_close(view);
    if (rc < 0)
        return -1;
    digest_to_hex(&digest, line);
    line[DIGEST_HEX_SIZE - 1] = '\n';
    return http_reply_static(req, "text/plain; charset=utf-8", line, DIGEST_HEX_SIZE, err);
}

static int download(struct http_request *req, enum view_subject subject, const char *name,
                    struct error *err)
{
    struct reading reading = {0};
    struct view *view = NULL;
    int rc = -1;

    if (reading_init(&reading, req, subject, name, err) < 0 ||
        view_open(reading.version, &reading.request, &view, err) < 0)
        goto out;
    if (strstr(req->route->pattern, "sha256"))
        rc = reply_sha256(req, view, err);
    else
        rc = route_reply_view(req, view, view_info(view)->moving ? reading.version->row.id : NULL,
                              err);
out:
    reading_release(&reading);
    return rc;
}

static int get_file(struct http_request *req, struct error *err)
{
    return download(req, VIEW_FILE, http_request_capture(req, "path"), err);
}

static int get_files_tar(struct http_request *req, struct error *err)
{
    return download(req, VIEW_FILES_TAR, NULL, err);
}

static int get_safetensors(struct http_request *req, struct error *err)
{
    return download(req, VIEW_WEIGHTS, "safetensors", err);
}

static int get_ckpt(struct http_request *req, struct error *err)
{
    return download(req, VIEW_WEIGHTS, "ckpt", err);
}

static int get_weights_tar(struct http_request *req, struct error *err)
{
    return download(req, VIEW_WEIGHTS_TAR, NULL, err);
}

static int get_tensor(struct http_request *req, struct error *err)
{
    return download(req, VIEW_TENSOR, http_request_capture(req, "name"), err);
}

static int report(struct http_request *req, enum view_subject subject, struct error *err)
{
    struct reading reading = {0};
    json_t *body = NULL;
    struct page page;
    int rc = -1;

    if (route_page(req, &page, err) < 0 || reading_init(&reading, req, subject, NULL, err) < 0)
        goto out;
    if (subject == VIEW_TENSOR_LIST)
        rc = report_tensors(reading.version, &reading.request, page, &body, err);
    else if (subject == VIEW_PLAN)
        rc = report_plan(reading.version, &reading.request, page, &body, err);
    else
        rc = report_diff(reading.version, &reading.request, &body, err);
out:
    reading_release(&reading);
    return rc < 0 ? -1 : http_reply_json(req, 200, body, err);
}

static int get_tensors(struct http_request *req, struct error *err)
{
    return report(req, VIEW_TENSOR_LIST, err);
}

static int get_plan(struct http_request *req, struct error *err)
{
    return report(req, VIEW_PLAN, err);
}

static int get_diff(struct http_request *req, struct error *err)
{
    return report(req, VIEW_DIFF, err);
}

#define FILTER "include* exclude* "
#define MODEL "layout engine tp pp config from " FILTER "name_map dtype replicas* attempt "
#define PACK "format pack prefix shard_size "
#define WEIGHTS MODEL "rank crc cipher"
#define WEIGHTS_TAR MODEL PACK "crc cipher"
#define FILES_TAR FILTER "files* format name_map dtype crc cipher attempt"

#define VIEW(path, handler, names, kind)                                                           \
    {                                                                                              \
        "GET", VERSION_PATH path, handler, names, .scope = SCOPE_READ, .load = (kind)              \
    }

const struct http_route view_routes[] = {
    VIEW("/weights.safetensors", get_safetensors, WEIGHTS, LOAD_DOWNLOAD),
    VIEW("/weights.safetensors.sha256", get_safetensors, WEIGHTS, LOAD_DOWNLOAD),
    VIEW("/weights.ckpt", get_ckpt, WEIGHTS, LOAD_DOWNLOAD),
    VIEW("/weights.ckpt.sha256", get_ckpt, WEIGHTS, LOAD_DOWNLOAD),
    VIEW("/weights.tar", get_weights_tar, WEIGHTS_TAR, LOAD_DOWNLOAD),
    VIEW("/weights.tar.sha256", get_weights_tar, WEIGHTS_TAR, LOAD_DOWNLOAD),
    VIEW("/files.tar", get_files_tar, FILES_TAR, LOAD_DOWNLOAD),
    VIEW("/files.tar.sha256", get_files_tar, FILES_TAR, LOAD_DOWNLOAD),
    VIEW("/files/{path*}", get_file, "attempt", LOAD_DOWNLOAD),
    VIEW("/sha256/{path*}", get_file, "attempt", LOAD_DOWNLOAD),
    VIEW("/tensors/{name*}", get_tensor, MODEL "rank slice format", LOAD_DOWNLOAD),
    VIEW("/tensors", get_tensors, MODEL "rank crc limit after", LOAD_WORK),
    VIEW("/plan", get_plan, MODEL PACK "rank crc tensor limit after", LOAD_WORK),
    VIEW("/diff", get_diff, "against from " FILTER "replicas* attempt", LOAD_WORK),
    {0},
};
