#include "checkpoint/catalog/tags.h"

#include "api/http/download.h"
#include "api/routes/routes.h"

/* Takes over the body. */
static int reply_tag(struct http_request *req, unsigned status, json_t *body, struct error *err)
{
    int rc = http_reply_json(req, status, json_incref(body), err);

    if (rc == 0)
        rc = http_reply_etag(req, json_string_value(json_object_get(body, "id")), err);
    json_decref(body);
    return rc;
}

static int put_tag(struct http_request *req, struct error *err)
{
    json_t *body = NULL;
    bool created = false;

    if (tags_put(req->store, req->run, http_request_capture(req, "tag"), http_request_body(req),
                 req->precondition, &created, &body, err) < 0)
        return -1;
    return reply_tag(req, created ? 201 : 200, body, err);
}

static int get_tag(struct http_request *req, struct error *err)
{
    json_t *body = NULL;

    if (tags_get(req->store, req->run, http_request_capture(req, "tag"), &body, err) < 0)
        return -1;
    return reply_tag(req, 200, body, err);
}

static int delete_tag(struct http_request *req, struct error *err)
{
    if (tags_delete(req->store, req->run, http_request_capture(req, "tag"), req->precondition,
                    err) < 0)
        return -1;
    return http_reply_empty(req, 204);
}

const struct http_route tag_routes[] = {
    {"GET", "/v1/tags/{run}/{tag}", get_tag, .scope = SCOPE_READ},
    {"PUT", "/v1/tags/{run}/{tag}", put_tag, .max_body = LIMIT_SMALL_BODY, .scope = SCOPE_WRITE,
     .flags = ROUTE_CONDITIONAL},
    {"DELETE", "/v1/tags/{run}/{tag}", delete_tag, .scope = SCOPE_WRITE,
     .flags = ROUTE_CONDITIONAL},
    {0},
};
