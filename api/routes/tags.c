#include "checkpoint/catalog/tags.h"

#include "api/http/request.h"
#include "api/routes/routes.h"

static int put_tag(struct http_request *req, struct error *err)
{
    json_t *body = NULL;
    bool created = false;

    if (tags_put(req->store, req->run, http_request_capture(req, "tag"), http_request_body(req),
                 &created, &body, err) < 0)
        return -1;
    return http_reply_json(req, created ? 201 : 200, body, err);
}

static int get_tag(struct http_request *req, struct error *err)
{
    json_t *body = NULL;

    if (tags_get(req->store, req->run, http_request_capture(req, "tag"), &body, err) < 0)
        return -1;
    return http_reply_json(req, 200, body, err);
}

static int delete_tag(struct http_request *req, struct error *err)
{
    if (tags_delete(req->store, req->run, http_request_capture(req, "tag"), err) < 0)
        return -1;
    return http_reply_empty(req, 204);
}

const struct http_route tag_routes[] = {
    {"GET", "/v1/tags/{run}/{tag}", get_tag, .scope = SCOPE_READ},
    {"PUT", "/v1/tags/{run}/{tag}", put_tag, .max_body = LIMIT_SMALL_BODY, .scope = SCOPE_WRITE},
    {"DELETE", "/v1/tags/{run}/{tag}", delete_tag, .scope = SCOPE_WRITE},
    {0},
};
