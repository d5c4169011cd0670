/* Listing runs and versions, manifests, and deletion. */
#include "api/routes/common.h"
#include "api/routes/routes.h"
#include "checkpoint/catalog/deletion.h"
#include "checkpoint/catalog/manifest.h"

static int get_runs(struct http_request *req, struct error *err)
{
    json_t *body = NULL;
    struct page page;

    if (route_page(req, &page, err) < 0 ||
        listing_runs(req->store, req->grant.run_glob, page, &body, err) < 0)
        return -1;
    return http_reply_json(req, 200, body, err);
}

static int get_versions(struct http_request *req, struct error *err)
{
    json_t *body = NULL;
    struct page page;

    if (route_page(req, &page, err) < 0 ||
        listing_versions(req->store, req->run, page, &body, err) < 0)
        return -1;
    return http_reply_json(req, 200, body, err);
}

static int get_manifest(struct http_request *req, struct error *err)
{
    struct version *version = NULL;
    json_t *body = NULL;

    if (route_open_version(req, &version, err) < 0)
        return -1;
    int rc = manifest_load(req->store, &version->row, &body, err);

    version_close(version);
    return rc < 0 ? -1 : http_reply_json(req, 200, body, err);
}

static int delete_versions(struct http_request *req, struct error *err)
{
    struct deletion deletion = {
        .run = req->run,
        .version = http_request_capture(req, "version"),
        .attempt = http_request_parameter(req, "attempt"),
        .open_only = req->grant.scope < SCOPE_ADMIN,
        .precondition = req->precondition,
    };
    uint64_t freed = 0;

    if (http_request_flag(req, "dry_run", &deletion.dry_run, err) < 0 ||
        deletion_run(req->store, &deletion, &freed, err) < 0)
        return -1;
    return deletion.dry_run ? route_reply_freed(req, freed, err) : http_reply_empty(req, 204);
}

const struct http_route catalog_routes[] = {
    {"GET", "/v1/checkpoints", get_runs, "limit after", .scope = SCOPE_READ},
    {"GET", RUN_PATH, get_versions, "limit after", .scope = SCOPE_READ},
    {"DELETE", RUN_PATH, delete_versions, "dry_run", .scope = SCOPE_ADMIN},
    {"GET", VERSION_PATH, get_manifest, "attempt", .scope = SCOPE_READ},
    {"DELETE", VERSION_PATH, delete_versions, "attempt dry_run", .scope = SCOPE_WRITE,
     .flags = ROUTE_CONDITIONAL},
    {0},
};
