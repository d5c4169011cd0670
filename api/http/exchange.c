#include "api/http/exchange.h"

#include <string.h>

#include "api/http/connections.h"
#include "api/http/dispatch.h"
#include "api/http/request_log.h"
#include "api/http/send.h"
#include "api/http/server.h"
#include "api/http/traffic.h"
#include "base/budget.h"
#include "base/clock.h"
#include "base/mem.h"
#include "checkpoint/store.h"

enum { BODY_WAIT_MS = 2000 };

void *exchange_begin(void *context, const char *target, struct MHD_Connection *mhd)
{
    struct connection *connection =
        MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    struct error err;
    struct http_request *req = connection ? mem_alloc(1, sizeof *req, &err) : NULL;

    if (!req)
        return NULL;
    req->server = context;
    req->store = req->server->options.store;
    req->mhd = mhd;
    req->connection = connection;
    req->began_us = clock_steady_us();
    req->target = arena_strdup(&req->arena, target ? target : "", &err);
    if (req->target)
        return req;
    free(req);
    return NULL;
}

static void release_body(struct http_request *req)
{
    if (req->sink.close)
        req->sink.close(req->sink.state);
    req->sink = (struct http_sink){0};
    buffer_release(&req->body);
    if (req->body_charge)
        budget_refund(req->store->budget, req->body_charge);
    req->body_charge = 0;
}

static void fail(struct http_request *req, const struct error *err)
{
    req->failure = *err;
    release_body(req);
    gate_yield(&req->server->gate, &req->ticket);
}

static bool take_head(struct http_request *req, const char *method)
{
    struct error err = {0};

    /* The log line is written after libmicrohttpd has dropped its own copy. */
    req->method = arena_strdup(&req->arena, method, &err);
    if (!req->method)
        return false;
    request_log_assign_id(req);
    if (dispatch_admit(req, &err) < 0 ||
        ((req->route->flags & ROUTE_STREAMS_BODY) && req->route->handle(req, &err) < 0))
        fail(req, &err);
    /* A reply queued now closes the connection, so a request with no body waits for its end. */
    req->refused_early = req->failure.kind && req->length != 0;
    return !req->refused_early || send_reply(req);
}

/* Small bodies are not charged, so that a commit never waits for memory that uploads hold. */
static int collect(struct http_request *req, const char *data, size_t size, struct error *err)
{
    if (dispatch_check_body_size(req->route, req->bytes_in, err) < 0)
        return -1;
    if (req->bytes_in > LIMIT_SMALL_BODY) {
        if (budget_charge(req->store->budget, size, BODY_WAIT_MS, err) < 0)
            return -1;
        req->body_charge += size;
    }
    return buffer_append(&req->body, data, size, err);
}

static void take_body(struct http_request *req, const char *data, size_t size)
{
    struct error err;

    req->bytes_in += size;
    if (req->failure.kind)
        return;
    if ((req->sink.write ? req->sink.write(req->sink.state, data, size, &err)
                         : collect(req, data, size, &err)) < 0)
        fail(req, &err);
}

static bool take_end(struct http_request *req)
{
    struct error err = {0};

    if (!req->failure.kind && (req->sink.finish ? req->sink.finish(req->sink.state, req, &err)
                                                : req->route->handle(req, &err)) < 0)
        fail(req, &err);
    release_body(req);
    return send_reply(req);
}

enum MHD_Result exchange_advance(void *context, struct MHD_Connection *mhd, const char *url,
                                 const char *method, const char *version, const char *data,
                                 size_t *size, void **request)
{
    struct http_request *req = *request;
    bool alive = true;

    (void)context, (void)mhd, (void)url, (void)version;
    /* A reply that was queued during shutdown is dropped, and this is then called again. */
    if (!req || req->reply.status)
        return MHD_NO;
    connection_begin_work(req->connection);
    if (!req->method)
        alive = take_head(req, method);
    else if (*size > 0)
        take_body(req, data, *size);
    else
        alive = take_end(req);
    *size = 0;
    connection_end_work(req->connection, req->ticket.place != LOAD_LIGHT);
    return alive ? MHD_YES : MHD_NO;
}

void exchange_end(void *context, struct MHD_Connection *mhd, void **request,
                  enum MHD_RequestTerminationCode how)
{
    struct http_server *server = context;
    struct http_request *req = *request;
    bool complete = how == MHD_REQUEST_TERMINATED_COMPLETED_OK;

    (void)mhd;
    if (!req)
        return;
    *request = NULL;
    connection_begin_work(req->connection);
    release_body(req);
    http_reply_close_stream(&req->reply);
    gate_yield(&server->gate, &req->ticket);
    if (req->method) {
        traffic_count(server->traffic, req, complete);
        request_log_write(req, complete);
    }
    gate_leave(&server->gate, &req->ticket);
    connection_end_work(req->connection, false);
    if (req->refused_early && complete)
        connection_linger(req->connection);
    http_reply_release(&req->reply);
    arena_release(&req->arena);
    free(req);
}
