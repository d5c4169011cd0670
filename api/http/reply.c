#include "api/http/reply.h"

#include <microhttpd.h>
#include <string.h>

#include "api/http/request.h"
#include "base/checked.h"
#include "base/json.h"

static const char PROBLEM_TYPE[] = "application/problem+json";
static const char NO_MEMORY_PROBLEM[] =
    "{\"title\":\"Service Unavailable\",\"status\":503,\"code\":\"no_memory\","
    "\"detail\":\"the server is out of memory; try again shortly\"}\n";

static int add_header(struct http_request *req, struct http_header header, struct error *err)
{
    struct http_reply *reply = &req->reply;

    header.value = arena_strdup(&req->arena, header.value, err);
    if (!header.value || arena_reserve(&req->arena, &reply->headers, &reply->header_capacity,
                                       reply->header_count + 1, sizeof header, err) < 0)
        return -1;
    reply->headers[reply->header_count++] = header;
    return 0;
}

int http_reply_header(struct http_request *req, const char *name, const char *value,
                      struct error *err)
{
    return add_header(req, (struct http_header){name, value, false}, err);
}

int http_reply_lasting_header(struct http_request *req, const char *name, const char *value,
                              struct error *err)
{
    return add_header(req, (struct http_header){name, value, true}, err);
}

int http_reply_empty(struct http_request *req, unsigned status)
{
    req->reply.status = status;
    return 0;
}

int http_reply_static(struct http_request *req, const char *content_type, const void *data,
                      size_t size, struct error *err)
{
    (void)err;
    req->reply.status = MHD_HTTP_OK;
    req->reply.content_type = content_type;
    req->reply.content = (struct bytes){data, size};
    return 0;
}

int http_reply_buffer(struct http_request *req, const char *content_type, struct buffer *body,
                      struct error *err)
{
    struct buffer *owned = &req->reply.owned;

    buffer_release(owned);
    *owned = *body;
    *body = (struct buffer){0};
    return http_reply_static(req, content_type, owned->data, owned->size, err);
}

int http_reply_json(struct http_request *req, unsigned status, json_t *value, struct error *err)
{
    struct buffer text = {0};
    int rc = -1;

    if (json_append(&text, value, err) == 0 && buffer_append_text(&text, "\n", err) == 0 &&
        http_reply_buffer(req, "application/json", &text, err) == 0)
        rc = http_reply_empty(req, status);
    buffer_release(&text);
    json_decref(value);
    return rc;
}

void http_reply_problem_member(struct http_request *req, const char *key, json_t *value)
{
    if (!req->reply.problem_members)
        req->reply.problem_members = json_object();
    /* If memory runs out here, the problem is still told, without this member. */
    json_object_set_new(req->reply.problem_members, key, value);
}

static bool defers_hub_download(const struct http_request *req, const struct error *problem)
{
    return (problem->code == CODE_BUSY || problem->code == CODE_DRAINING) && req->route &&
           (req->route->flags & ROUTE_HUB) && !http_request_is_hub_lookup(req);
}

static unsigned status_of(const struct error *problem)
{
    static const struct {
        enum error_code code;
        unsigned status;
    } BY_CODE[] = {
        {CODE_METHOD_NOT_ALLOWED, 405},
        {CODE_PRECONDITION_FAILED, 412},
        {CODE_RANGE_NOT_SATISFIABLE, 416},
    };
    static const unsigned BY_KIND[] = {
        [ERROR_NONE] = 500,        [ERROR_BAD_REQUEST] = 400, [ERROR_UNAUTHORIZED] = 401,
        [ERROR_FORBIDDEN] = 403,   [ERROR_NOT_FOUND] = 404,   [ERROR_CONFLICT] = 409,
        [ERROR_TOO_LARGE] = 413,   [ERROR_BAD_FORMAT] = 422,  [ERROR_IMPOSSIBLE] = 422,
        [ERROR_UNAVAILABLE] = 503, [ERROR_NO_SPACE] = 507,    [ERROR_NO_MEMORY] = 503,
        [ERROR_IO] = 500,          [ERROR_DAMAGED] = 500,
    };

    for (size_t i = 0; i < COUNT_OF(BY_CODE); i++)
        if (problem->code == BY_CODE[i].code)
            return BY_CODE[i].status;
    return BY_KIND[problem->kind];
}

void http_reply_close_stream(struct http_reply *reply)
{
    if (reply->stream.close)
        reply->stream.close(reply->stream.state);
    reply->stream = (struct http_stream){0};
}

static void drop_body(struct http_reply *reply)
{
    size_t kept = 0;

    http_reply_close_stream(reply);
    for (size_t i = 0; i < reply->header_count; i++)
        if (reply->headers[i].lasting)
            reply->headers[kept++] = reply->headers[i];
    reply->header_count = kept;
}

void http_reply_problem(struct http_request *req, const struct error *problem)
{
    struct http_reply *reply = &req->reply;
    unsigned status =
        defers_hub_download(req, problem) ? MHD_HTTP_TOO_MANY_REQUESTS : status_of(problem);
    json_t *body =
        json_pack("{s:s, s:i, s:s, s:o, s:s}", "title", MHD_get_reason_phrase_for(status), "status",
                  (int)status, "code", error_code_text(problem->code), "detail",
                  json_lossy_string(problem->message), "request_id", req->id);
    struct error err;

    drop_body(reply);
    /* For HEAD and `curl --fail`, which get no body. */
    http_reply_header(req, "Error-Code", error_code_text(problem->code), &err);
    if (body && reply->problem_members)
        json_object_update_missing(body, reply->problem_members);
    if (http_reply_json(req, status, body, &err) < 0) {
        reply->status = MHD_HTTP_SERVICE_UNAVAILABLE;
        reply->content =
            (struct bytes){(const uint8_t *)NO_MEMORY_PROBLEM, strlen(NO_MEMORY_PROBLEM)};
    }
    reply->content_type = PROBLEM_TYPE;
}

void http_reply_rewind(struct http_reply *reply, size_t header_count)
{
    struct http_reply before = {.headers = reply->headers,
                                .header_count = header_count,
                                .header_capacity = reply->header_capacity};

    http_reply_release(reply);
    *reply = before;
}

void http_reply_release(struct http_reply *reply)
{
    http_reply_close_stream(reply);
    buffer_release(&reply->owned);
    json_decref(reply->problem_members);
    *reply = (struct http_reply){0};
}
