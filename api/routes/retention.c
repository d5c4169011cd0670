#include "checkpoint/catalog/retention.h"

#include "api/http/request.h"
#include "api/routes/routes.h"

static int put_retention(struct http_request *req, struct error *err)
{
    json_t *body = NULL;
    bool dry_run = false;

    if (http_request_flag(req, "dry_run", &dry_run, err) < 0 ||
        retention_put(req->store, req->run, http_request_body(req), dry_run, &body, err) < 0)
        return -1;
    return http_reply_json(req, 200, body, err);
}

static int get_retention(struct http_request *req, struct error *err)
{
    json_t *body = NULL;

    if (retention_get(req->store, req->run, &body, err) < 0)
        return -1;
    return http_reply_json(req, 200, body, err);
}

static int delete_retention(struct http_request *req, struct error *err)
{
    return retention_delete(req->store, req->run, err) < 0 ? -1 : http_reply_empty(req, 204);
}

const struct http_route retention_routes[] = {
    {"GET", "/v1/retention/{run}", get_retention, .scope = SCOPE_READ},
    {"PUT", "/v1/retention/{run}", put_retention, "dry_run", .max_body = LIMIT_SMALL_BODY,
     .scope = SCOPE_ADMIN},
    {"DELETE", "/v1/retention/{run}", delete_retention, .scope = SCOPE_ADMIN},
    {0},
};
