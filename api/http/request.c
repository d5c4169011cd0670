#include "api/http/request.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <string.h>
#include <strings.h>

#include "api/http/connections.h"
#include "base/text.h"

const char *http_request_header(const struct http_request *req, const char *name)
{
    return MHD_lookup_connection_value(req->mhd, MHD_HEADER_KIND, name);
}

struct header_lines {
    const char *name;
    struct buffer joined;
    size_t count;
    struct error *err;
    bool failed;
};

static enum MHD_Result join_line(void *context, enum MHD_ValueKind kind, const char *name,
                                 const char *value)
{
    struct header_lines *lines = context;

    (void)kind;
    if (strcasecmp(name, lines->name) == 0)
        lines->failed = buffer_printf(&lines->joined, lines->err, "%s%s", lines->count++ ? "," : "",
                                      value ? value : "") < 0;
    return lines->failed ? MHD_NO : MHD_YES;
}

int http_request_header_list(struct http_request *req, const char *name, const char **out,
                             struct error *err)
{
    struct header_lines lines = {.name = name, .err = err};
    const char *list = NULL;

    MHD_get_connection_values(req->mhd, MHD_HEADER_KIND, join_line, &lines);
    if (lines.count > 0 && !lines.failed)
        list = arena_strdup(&req->arena, buffer_text(&lines.joined), err);
    buffer_release(&lines.joined);
    if (lines.count > 0 && !list)
        return -1;
    *out = list;
    return 0;
}

const char *http_request_capture(const struct http_request *req, const char *name)
{
    return pairs_find(req->captures, name);
}

const char *http_request_parameter(const struct http_request *req, const char *name)
{
    return pairs_find(req->query, name);
}

int http_request_flag(const struct http_request *req, const char *name, bool *out,
                      struct error *err)
{
    const char *text = http_request_parameter(req, name);

    /* Python's clients write True and False. */
    if (text && (!strcasecmp(text, "true") || !strcmp(text, "1")))
        *out = true;
    else if (!text || !strcasecmp(text, "false") || !strcmp(text, "0"))
        *out = false;
    else
        return error_set(err, ERROR_BAD_REQUEST, "%s must be true or false, not '%.40s'", name,
                         text);
    return 0;
}

int http_request_number(const struct http_request *req, const char *name, uint64_t min,
                        uint64_t max, uint64_t *out, struct error *err)
{
    const char *text = http_request_parameter(req, name);
    uint64_t value = 0;

    if (!text)
        return 0;
    if (!text_parse_u64(text, strlen(text), &value) || value < min || value > max)
        return error_set(err, ERROR_BAD_REQUEST,
                         "%s must be a whole number from %" PRIu64 " to %" PRIu64 ", not '%.40s'",
                         name, min, max, text);
    *out = value;
    return 0;
}

bool http_request_is_head(const struct http_request *req)
{
    return !strcmp(req->method, "HEAD");
}

bool http_request_is_hub_lookup(const struct http_request *req)
{
    return (req->route->flags & ROUTE_HUB) &&
           (req->route->load != LOAD_DOWNLOAD || http_request_is_head(req));
}

bool http_request_is_abandoned(const struct http_request *req)
{
    return connection_is_gone(req->connection);
}

static bool is_abandoned(const void *req)
{
    return http_request_is_abandoned(req);
}

struct account_watch http_request_watch(const struct http_request *req)
{
    return (struct account_watch){is_abandoned, req};
}

struct bytes http_request_body(const struct http_request *req)
{
    return (struct bytes){(const uint8_t *)buffer_text(&req->body), req->body.size};
}

int http_request_receive(struct http_request *req, struct http_sink sink)
{
    req->sink = sink;
    return 0;
}
