#include "api/http/dispatch.h"

#include <microhttpd.h>
#include <string.h>
#include <strings.h>

#include "api/access/guard.h"
#include "api/http/router.h"
#include "api/http/server.h"
#include "api/http/turn.h"
#include "base/text.h"
#include "checkpoint/names.h"

/* Clients add a body such as {} to any POST, so a route that needs none drops this much. */
enum { IGNORED_BODY_MAX = 1024 };

static bool repeats_one_value(const char *list)
{
    size_t size = strcspn(list, ",");

    for (const char *at = list + size; *at; at += size + 1)
        if (*at != ',' || strncmp(at + 1, list, size) != 0)
            return false;
    return true;
}

static int read_length(struct http_request *req, struct error *err)
{
    const char *transfer = NULL, *text = NULL;
    uint64_t length = 0;

    req->length = -1;
    if (http_request_header_list(req, "Transfer-Encoding", &transfer, err) < 0 ||
        http_request_header_list(req, "Content-Length", &text, err) < 0)
        return -1;
    if (transfer && (text || strcasecmp(transfer, "chunked") != 0))
        return error_set(err, ERROR_BAD_REQUEST,
                         "send either Content-Length or Transfer-Encoding: chunked");
    if (text && !repeats_one_value(text))
        return error_set(err, ERROR_BAD_REQUEST, "Content-Length has several values; send one");
    if (text && (!text_parse_u64(text, strcspn(text, ","), &length) || length > INT64_MAX))
        return error_set(err, ERROR_BAD_REQUEST, "Content-Length is not a possible size");
    if (!transfer)
        req->length = (int64_t)length;
    return 0;
}

static int check_head_size(const struct http_request *req, struct error *err)
{
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(req->mhd, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);

    if (info && info->header_size > LIMIT_REQUEST_HEAD)
        return error_set(err, ERROR_TOO_LARGE,
                         "the URL and the headers have %zu bytes; the limit is %d",
                         info->header_size, LIMIT_REQUEST_HEAD);
    return 0;
}

/* A client that takes the server for a proxy sends a whole URL, whose host then counts instead of
 * Host (RFC 9112, section 3.2.2). */
static int read_host(struct http_request *req, struct error *err)
{
    const char *url = req->target;
    size_t scheme = strncasecmp(url, "http://", strlen("http://")) == 0     ? strlen("http://")
                    : strncasecmp(url, "https://", strlen("https://")) == 0 ? strlen("https://")
                                                                            : 0;

    req->host = http_request_header(req, "Host");
    if (!scheme)
        return 0;
    int size = (int)strcspn(url + scheme, "/?");

    req->target = url + scheme + size;
    if (size == 0 || memchr(url + scheme, '@', (size_t)size))
        return error_set(err, ERROR_BAD_REQUEST,
                         "the request's URL must have a host, and no user or password");
    const char *target =
        arena_format(&req->arena, err, "%s%s", *req->target == '/' ? "" : "/", req->target);

    req->host = arena_format(&req->arena, err, "%.*s", size, url + scheme);
    if (!target || !req->host)
        return -1;
    req->target = target;
    return 0;
}

static int find_route(struct http_request *req, struct error *err)
{
    struct http_target target;
    struct route_match match;

    if (target_parse(req->target, &req->arena, &target, err) < 0)
        return -1;
    if (router_match(req->server->options.routes, req->method, &target, &req->arena, &match, err) <
        0) {
        if (*match.allow)
            http_reply_lasting_header(req, "Allow", match.allow, err);
        return -1;
    }
    req->route = match.route;
    req->captures = match.captures;
    req->query = target.query;
    return 0;
}

static int read_run(struct http_request *req, struct error *err)
{
    const char *owner = http_request_capture(req, "owner");
    const char *run = http_request_capture(req, "run");

    if (!run)
        return 0;
    if (owner)
        run = arena_format(&req->arena, err, "%s/%s", owner, run);
    if (!run || names_parse_run(run, req->run, err) < 0)
        return -1;
    return grant_require_run(&req->grant, req->run, err);
}

int dispatch_check_body_size(const struct http_route *route, uint64_t size, struct error *err)
{
    if (route->flags & ROUTE_STREAMS_BODY)
        return 0;
    if (!route->max_body && size > IGNORED_BODY_MAX)
        return error_set(err, ERROR_BAD_REQUEST, "%s %s takes no body", route->method,
                         route->pattern);
    if (route->max_body && size > route->max_body)
        return error_set(err, ERROR_TOO_LARGE, "the body is past this route's limit of %zu bytes",
                         route->max_body);
    return 0;
}

static int check_body(const struct http_request *req, struct error *err)
{
    const char *encoding = http_request_header(req, "Content-Encoding");
    const char *type = http_request_header(req, "Content-Type");

    /* A file that is kept unread would be stored with the form's framing around it. */
    if (req->length != 0 && type && strncasecmp(type, "multipart/", strlen("multipart/")) == 0)
        return error_set(err, ERROR_BAD_REQUEST,
                         "the body is a multipart form; send the bare file, with curl -T in place "
                         "of -F, or data= in place of files= in Python");
    if (req->length != 0 && encoding && strcasecmp(encoding, "identity") != 0)
        return error_set(err, ERROR_BAD_REQUEST,
                         "Content-Encoding: %.40s is not supported; send the bytes uncompressed",
                         encoding);
    return req->length < 0 ? 0 : dispatch_check_body_size(req->route, (uint64_t)req->length, err);
}

static int read_precondition(struct http_request *req, struct error *err)
{
    struct precondition *given = &req->precondition;
    const struct http_route *route = req->route;
    bool writes = route->scope > SCOPE_READ && strcmp(route->method, "GET") != 0;

    if (http_request_header_list(req, "If-Match", &given->if_match, err) < 0 ||
        http_request_header_list(req, "If-None-Match", &given->if_none_match, err) < 0)
        return -1;
    if ((given->if_match || given->if_none_match) && writes && !(route->flags & ROUTE_CONDITIONAL))
        return error_set(err, ERROR_BAD_REQUEST,
                         "%s %s has no ETag to judge If-Match or If-None-Match by, so nothing was "
                         "done; leave the header out",
                         route->method, route->pattern);
    return 0;
}

int dispatch_admit(struct http_request *req, struct error *err)
{
    if (read_length(req, err) < 0 || check_head_size(req, err) < 0 || read_host(req, err) < 0 ||
        find_route(req, err) < 0)
        return -1;
    /* Rights come before anything is looked up, so a refusal cannot tell what exists. */
    if (guard_admit(req, err) < 0 || read_run(req, err) < 0)
        return -1;
    if (router_check_query(req->route, req->query, err) < 0 || check_body(req, err) < 0 ||
        read_precondition(req, err) < 0)
        return -1;
    return turn_admit(req, err);
}
