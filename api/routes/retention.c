#include "checkpoint/catalog/retention.h"

#include "api/http/download.h"
#include "api/routes/routes.h"

/* Takes over the body. */
static int reply_policy(struct http_request *req, json_t *body, const char *etag, struct error *err)
{
    return http_reply_json(req, 200, body, err) < 0 ? -1 : http_reply_etag(req, etag, err);
}

static int put_retention(struct http_request *req, struct error *err)
{
    char etag[RETENTION_ETAG_SIZE];
    json_t *body = NULL;
    bool dry_run = false;

    if (http_request_flag(req, "dry_run", &dry_run, err) < 0 ||
        retention_put(req->store, req->run, http_request_body(req), dry_run, req->precondition,
                      &body, etag, err) < 0)
        return -1;
    return dry_run ? http_reply_json(req, 200, body, err) : reply_policy(req, body, etag, err);
}

static int get_retention(struct http_request *req, struct error *err)
{
    char etag[RETENTION_ETAG_SIZE];
    json_t *body = NULL;

    if (retention_get(req->store, req->run, &body, etag, err) < 0)
        return -1;
    return reply_policy(req, body, etag, err);
}

static int delete_retention(struct http_request *req, struct error *err)
{
    return retention_delete(req->store, req->run, req->precondition, err) < 0
               ? -1
               : http_reply_empty(req, 204);
}

const struct http_route retention_routes[] = {
    {"GET", "/v1/retention/{run}", get_retention, .scope = SCOPE_READ},
    {"PUT", "/v1/retention/{run}", put_retention, "dry_run", .max_body = LIMIT_SMALL_BODY,
     .scope = SCOPE_ADMIN, .flags = ROUTE_CONDITIONAL},
    {"DELETE", "/v1/retention/{run}", delete_retention, .scope = SCOPE_ADMIN,
     .flags = ROUTE_CONDITIONAL},
    {0},
};
