/* Layouts and name maps, which differ only in their kind. */
#include "checkpoint/catalog/documents.h"
#include "api/http/download.h"

#include "api/routes/common.h"
#include "api/routes/routes.h"

#define LAYOUTS "/v1/layouts"
#define NAME_MAPS "/v1/name-maps"

static const enum document_kind layout = DOCUMENT_LAYOUT, name_map = DOCUMENT_NAME_MAP;

static struct document_request request_of(const struct http_request *req)
{
    return (struct document_request){
        .kind = *(const enum document_kind *)req->route->context,
        .name = http_request_capture(req, "name"),
        .token_runs = req->grant.run_glob ? req->grant.run_glob : DOCUMENT_ALL_RUNS,
        .runs = http_request_parameter(req, "runs"),
        .precondition = req->precondition,
    };
}

static int add_etag(struct http_request *req, struct bytes body, struct error *err)
{
    const struct digest digest = digest_of(body.data, body.size);
    char etag[DIGEST_HEX_SIZE];

    digest_to_hex(&digest, etag);
    return http_reply_etag(req, etag, err);
}

static int list_documents(struct http_request *req, struct error *err)
{
    json_t *body = NULL;
    struct page page;

    if (route_page(req, &page, err) < 0 ||
        documents_list(req->store, request_of(req), page, &body, err) < 0)
        return -1;
    return http_reply_json(req, 200, body, err);
}

static int put_document(struct http_request *req, struct error *err)
{
    json_t *summary = NULL;
    bool created = false;

    if (documents_put(req->store, request_of(req), http_request_body(req), &created, &summary,
                      err) < 0 ||
        http_reply_json(req, created ? 201 : 200, summary, err) < 0)
        return -1;
    return add_etag(req, http_request_body(req), err);
}

static int get_document(struct http_request *req, struct error *err)
{
    const char *content_type = NULL;
    struct buffer body = {0};

    if (documents_get(req->store, request_of(req), http_request_parameter(req, "format"), &body,
                      &content_type, err) < 0) {
        buffer_release(&body);
        return -1;
    }
    if (http_reply_buffer(req, content_type, &body, err) < 0)
        return -1;
    return add_etag(req, req->reply.content, err);
}

static int delete_document(struct http_request *req, struct error *err)
{
    if (documents_delete(req->store, request_of(req), err) < 0)
        return -1;
    return http_reply_empty(req, 204);
}

const struct http_route document_routes[] = {
    {"GET", LAYOUTS, list_documents, "limit after", .scope = SCOPE_READ, .context = &layout},
    {"GET", LAYOUTS "/{name}", get_document, "format runs", .scope = SCOPE_READ, .load = LOAD_WORK,
     .context = &layout},
    {"PUT", LAYOUTS "/{name}", put_document, .max_body = LIMIT_DOCUMENT, .scope = SCOPE_WRITE,
     .load = LOAD_WORK, .flags = ROUTE_CONDITIONAL, .context = &layout},
    {"DELETE", LAYOUTS "/{name}", delete_document, "runs", .scope = SCOPE_ADMIN,
     .flags = ROUTE_CONDITIONAL, .context = &layout},
    {"GET", NAME_MAPS, list_documents, "limit after", .scope = SCOPE_READ, .context = &name_map},
    {"GET", NAME_MAPS "/{name}", get_document, "runs", .scope = SCOPE_READ, .load = LOAD_WORK,
     .context = &name_map},
    {"PUT", NAME_MAPS "/{name}", put_document, .max_body = LIMIT_DOCUMENT, .scope = SCOPE_WRITE,
     .load = LOAD_WORK, .flags = ROUTE_CONDITIONAL, .context = &name_map},
    {"DELETE", NAME_MAPS "/{name}", delete_document, "runs", .scope = SCOPE_ADMIN,
     .flags = ROUTE_CONDITIONAL, .context = &name_map},
    {0},
};
