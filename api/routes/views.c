/* Downloads, and the reports that take the same parameters. */
#include <string.h>

#include "api/routes/common.h"
#include "api/routes/routes.h"
#include "checkpoint/export/patch/patch_view.h"
#include "checkpoint/export/slices.h"
#include "checkpoint/names.h"
#include "checkpoint/report/report.h"
#include "checkpoint/report/summary.h"

/* The context of each route. */
struct view_route {
    enum view_subject subject;
    const char *format;  /* Of VIEW_WEIGHTS. */
    const char *capture; /* The part of the path that names a file or a tensor. */
};

static const char *list_parameters(const void *context)
{
    return view_request_parameters(((const struct view_route *)context)->subject);
}

/* What every handler here begins with. A zeroed one is safe to release. */
struct reading {
    struct view_request request;
    struct view_other against; /* Of a patch, whose request may name a config= as well. */
    struct version *version;
};

static bool is_view_parameter(const struct view_route *route, const char *name)
{
    if (strcmp(name, "against") == 0)
        return route->subject != VIEW_PATCH;
    return strcmp(name, "attempt") != 0 && strcmp(name, "limit") != 0 &&
           strcmp(name, "after") != 0 && strcmp(name, "checksums") != 0;
}

static int read_against(struct http_request *req, struct view_other *out, struct error *err)
{
    const char *against = http_request_parameter(req, "against");

    if (!against)
        return error_set(err, ERROR_BAD_REQUEST, "a patch needs against=RUN/VERSION");
    if (names_parse_run_version(against, out->run, out->reference, err) < 0)
        return error_wrap(err, "against=%.200s", against);
    return grant_require_run(&req->grant, out->run, err);
}

static int reading_init(struct reading *reading, struct http_request *req, struct error *err)
{
    const struct view_route *route = req->route->context;
    struct view_param *params = arena_alloc(&req->arena, req->query.count, sizeof *params, err);
    struct view_query query = {
        .subject = route->subject,
        .name = route->capture ? http_request_capture(req, route->capture) : route->format,
        .params = params,
        .key = http_request_header(req, "Checkpoint-Key"),
        .output_key = http_request_header(req, "Checkpoint-Output-Key"),
    };

    if (!params)
        return -1;
    for (size_t i = 0; i < req->query.count; i++) {
        const struct http_pair *pair = &req->query.items[i];

        if (is_view_parameter(route, pair->name))
            params[query.param_count++] = (struct view_param){pair->name, pair->value};
    }
    if (view_request_parse(&query, &reading->request, err) < 0)
        return -1;
    if (*reading->request.other.run &&
        grant_require_run(&req->grant, reading->request.other.run, err) < 0)
        return -1;
    if (route->subject == VIEW_PATCH && read_against(req, &reading->against, err) < 0)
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

/* The sums begin from the request's own target and body, so that they also show if those arrived
 * changed. *label stays NULL if none are asked for. */
static int read_checksums(struct http_request *req, const char **label, struct error *err)
{
    const char *kind = http_request_parameter(req, "checksums");
    char body[DIGEST_HEX_SIZE];
    struct digest digest;

    if (!kind)
        return 0;
    if (strcmp(kind, "crc32") != 0)
        return error_set(err, ERROR_BAD_REQUEST, "checksums= must be crc32, not '%.40s'", kind);
    *label = target_unescape(req->target, &req->arena, err);
    if (*label && req->route->max_body) {
        digest = digest_of(req->body.data, req->body.size);
        digest_to_hex(&digest, body);
        *label = arena_format(&req->arena, err, "%s%s", *label, body);
    }
    return *label ? 0 : -1;
}

static int open_view(struct http_request *req, const struct reading *reading, struct view **out,
                     struct error *err)
{
    if (reading->request.subject == VIEW_SLICES)
        return slices_open(reading->version, &reading->request, http_request_body(req), out, err);
    if (reading->request.subject == VIEW_PATCH)
        return patch_view_open(reading->version, &reading->against, &reading->request, out, err);
    return view_open(reading->version, &reading->request, out, err);
}

static int get_view(struct http_request *req, struct error *err)
{
    struct reading reading = {0};
    const char *label = NULL;
    struct view *view = NULL;
    int rc = -1;

    if (read_checksums(req, &label, err) == 0 && reading_init(&reading, req, err) == 0 &&
        open_view(req, &reading, &view, err) == 0) {
        if (label)
            view_add_checksums(view, label);
        rc = route_reply_view(req, view, http_request_capture(req, "version"),
                              view_info(view)->moving, err);
    }
    reading_release(&reading);
    return rc;
}

static int get_sha256(struct http_request *req, struct error *err)
{
    struct reading reading = {0};
    struct view *view = NULL;
    int rc = -1;

    if (reading_init(&reading, req, err) == 0 &&
        view_open(reading.version, &reading.request, &view, err) == 0)
        rc = reply_sha256(req, view, err);
    reading_release(&reading);
    return rc;
}

static int get_report(struct http_request *req, struct error *err)
{
    struct reading reading = {0};
    json_t *body = NULL;
    struct page page;
    int rc = -1;

    if (route_page(req, &page, err) < 0 || reading_init(&reading, req, err) < 0)
        goto out;
    if (reading.request.subject == VIEW_TENSOR_LIST)
        rc = report_tensors(reading.version, &reading.request, page, &body, err);
    else if (reading.request.subject == VIEW_STATS)
        rc = report_stats(reading.version, &reading.request, page, &body, err);
    else if (reading.request.subject == VIEW_PLAN)
        rc = report_plan(reading.version, &reading.request, page, &body, err);
    else
        rc = report_diff(reading.version, &reading.request, &body, err);
out:
    reading_release(&reading);
    return rc < 0 ? -1 : http_reply_json(req, 200, body, err);
}

static int get_summary(struct http_request *req, struct error *err)
{
    struct version *version = NULL;
    json_t *body = NULL;

    if (route_open_version(req, &version, err) < 0)
        return -1;
    int rc = summary_report(version, http_request_parameter(req, "model"), &body, err);

    version_close(version);
    return rc < 0 ? -1 : http_reply_json(req, 200, body, err);
}

/* clang-format off */
#define ROUTE(path, handler, own, kind, ...) \
    {"GET", VERSION_PATH path, handler, own, .scope = SCOPE_READ, .load = (kind), \
     .context = &(const struct view_route){.subject = __VA_ARGS__}, \
     .more_parameters = list_parameters}
/* clang-format on */
#define DOWNLOAD(path, ...) ROUTE(path, get_view, "attempt checksums", LOAD_DOWNLOAD, __VA_ARGS__)
#define DIGEST(path, ...) ROUTE(path, get_sha256, "attempt", LOAD_DOWNLOAD, __VA_ARGS__)

const struct http_route view_routes[] = {
    DOWNLOAD("/weights.safetensors", VIEW_WEIGHTS, .format = "safetensors"),
    DIGEST("/weights.safetensors.sha256", VIEW_WEIGHTS, .format = "safetensors"),
    DOWNLOAD("/weights.ckpt", VIEW_WEIGHTS, .format = "ckpt"),
    DIGEST("/weights.ckpt.sha256", VIEW_WEIGHTS, .format = "ckpt"),
    DOWNLOAD("/weights.tar", VIEW_WEIGHTS_TAR),
    DIGEST("/weights.tar.sha256", VIEW_WEIGHTS_TAR),
    DOWNLOAD("/files.tar", VIEW_FILES_TAR),
    DIGEST("/files.tar.sha256", VIEW_FILES_TAR),
    DOWNLOAD("/files/{path*}", VIEW_FILE, .capture = "path"),
    DIGEST("/sha256/{path*}", VIEW_FILE, .capture = "path"),
    DOWNLOAD("/tensors/{name*}", VIEW_TENSOR, .capture = "name"),
    {"POST", VERSION_PATH "/slices", get_view, "attempt checksums", .max_body = LIMIT_DOCUMENT,
     .scope = SCOPE_READ, .load = LOAD_DOWNLOAD,
     .context = &(const struct view_route){.subject = VIEW_SLICES},
     .more_parameters = list_parameters},
    ROUTE("/patch.safetensors", get_view, "against checksums", LOAD_DOWNLOAD, VIEW_PATCH),
    ROUTE("/tensors", get_report, "attempt limit after", LOAD_WORK, VIEW_TENSOR_LIST),
    ROUTE("/plan", get_report, "attempt limit after", LOAD_WORK, VIEW_PLAN),
    ROUTE("/stats", get_report, "attempt limit after", LOAD_WORK, VIEW_STATS),
    {"GET", VERSION_PATH "/summary", get_summary, "model", .scope = SCOPE_READ, .load = LOAD_WORK},
    ROUTE("/diff", get_report, "attempt", LOAD_WORK, VIEW_DIFF),
    {0},
};
