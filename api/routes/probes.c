/* What anyone may ask: whether the server lives, whether it can serve, and what its routes are. */
#include "api/http/request.h"
#include "api/http/server.h"
#include "api/routes/routes.h"
#include "base/log.h"
#include "checkpoint/upkeep/readiness.h"

extern const unsigned char api_openapi_json[];
extern const size_t api_openapi_json_size;

static int get_health(struct http_request *req, struct error *err)
{
    static const char OK[] = "{\"status\":\"ok\"}\n";

    return http_reply_static(req, "application/json", OK, sizeof OK - 1, err);
}

/* A replica that can only be read stays ready. All share one database, so no other could take its
 * writes, and a load balancer that dropped them all would stop the downloads too. */
static int get_readiness(struct http_request *req, struct error *err)
{
    static const char READ_ONLY[] = "{\"status\":\"read_only\"}\n";

    if (req->server->gate.draining)
        return error_set_code(err, CODE_DRAINING, "the server is shutting down");
    if (readiness_check(req->store, err) == 0)
        return readiness_takes_writes(req->store)
                   ? get_health(req, err)
                   : http_reply_static(req, "application/json", READ_ONLY, sizeof READ_ONLY - 1,
                                       err);
    /* The cause may name hosts and paths, and this route needs no token. */
    log_message(LOG_WARN, "not ready: %s", err->message);
    return error_set_code(err, CODE_NOT_READY,
                          "the index or the blob store does not answer; the server's log says why");
}

static int get_openapi(struct http_request *req, struct error *err)
{
    return http_reply_static(req, "application/json", api_openapi_json, api_openapi_json_size, err);
}

const struct http_route probe_routes[] = {
    {"GET", "/healthz", get_health, .flags = ROUTE_PROBE},
    {"GET", "/readyz", get_readiness, .flags = ROUTE_PROBE},
    {"GET", "/openapi.json", get_openapi, .scope = SCOPE_NONE},
    {0},
};
