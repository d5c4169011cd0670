/* Listing runs and versions, manifests, scores, and deletion. */
#include <strings.h>

#include "api/http/turn.h"
#include "api/routes/common.h"
#include "api/routes/routes.h"
#include "checkpoint/catalog/deletion.h"
#include "checkpoint/catalog/history.h"
#include "checkpoint/catalog/manifest.h"
#include "checkpoint/catalog/scores.h"
#include "checkpoint/catalog/watch.h"
#include "checkpoint/names.h"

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

static int get_history(struct http_request *req, struct error *err)
{
    json_t *body = NULL;
    struct page page;

    if (route_page(req, &page, err) < 0 || history_list(req->store, req->run, page, &body, err) < 0)
        return -1;
    return http_reply_json(req, 200, body, err);
}

static int check_waiter(void *req, struct error *err)
{
    return turn_watch(req, err);
}

static int await_version(struct http_request *req, const char *known, struct error *err)
{
    uint64_t seconds = 0;

    /* A version's name in its place would end every wait at once. */
    if (known && !names_is_id(known))
        return error_set(
            err, ERROR_BAD_REQUEST,
            "known= takes the \"id\" of a manifest, which is 40 hex digits, not '%.60s'", known);
    if (http_request_number(req, "wait", 0, LIMIT_WAIT_SECONDS, &seconds, err) < 0)
        return -1;
    if (seconds == 0)
        return 0;
    if (http_request_parameter(req, "attempt"))
        return error_set(err, ERROR_BAD_REQUEST,
                         "wait= waits for a commit, so it takes no attempt=");

    const struct watch_request request = {
        .run = req->run,
        .reference = http_request_capture(req, "version"),
        .known = known ? known : "",
        .wait_ms = (int64_t)seconds * 1000,
        .check = check_waiter,
        .context = req,
    };

    return watch_wait(req->store, &request, err);
}

static int get_manifest(struct http_request *req, struct error *err)
{
    const char *known = http_request_parameter(req, "known");
    struct version *version = NULL;
    json_t *body = NULL;

    if (await_version(req, known, err) < 0 || route_open_version(req, &version, err) < 0)
        return -1;
    if (known && strcasecmp(known, version->row.id) == 0) {
        version_close(version);
        return http_reply_empty(req, 304);
    }
    int rc = manifest_load(req->store, &version->row, &body, err);

    version_close(version);
    return rc < 0 ? -1 : http_reply_json(req, 200, body, err);
}

static int put_scores(struct http_request *req, struct error *err)
{
    json_t *body = NULL;

    if (scores_put(req->store, req->run, http_request_capture(req, "version"),
                   http_request_body(req), &body, err) < 0)
        return -1;
    return http_reply_json(req, 200, body, err);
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
    {"GET", "/v1/history/{run}", get_history, "limit after", .scope = SCOPE_READ,
     .load = LOAD_WORK},
    {"DELETE", RUN_PATH, delete_versions, "dry_run", .scope = SCOPE_ADMIN},
    {"GET", VERSION_PATH, get_manifest, "attempt known wait", .scope = SCOPE_READ},
    {"DELETE", VERSION_PATH, delete_versions, "attempt dry_run", .scope = SCOPE_WRITE,
     .flags = ROUTE_CONDITIONAL},
    {"PUT", VERSION_PATH "/scores", put_scores, .max_body = LIMIT_SMALL_BODY, .scope = SCOPE_WRITE},
    {0},
};
