#include "api/http/exchange.h"

#include <string.h>

#include "api/http/connections.h"
#include "api/http/dispatch.h"
#include "api/http/handling.h"
#include "api/http/request_log.h"
#include "api/http/send.h"
#include "api/http/server.h"
#include "api/http/traffic.h"
#include "api/http/turn.h"
#include "base/budget.h"
#include "base/clock.h"
#include "base/mem.h"
#include "checkpoint/store.h"

enum { BODY_WAIT_MS = 2000 };

/* NULL if memory ran out when it was accepted. */
static struct connection *connection_of(struct MHD_Connection *mhd)
{
    return MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

void *exchange_begin(void *context, const char *target, struct MHD_Connection *mhd)
{
    (void)context;
    if (connection_of(mhd))
        connection_keep_target(connection_of(mhd), target ? target : "");
    return NULL;
}

static struct http_request *request_new(struct http_server *server, struct MHD_Connection *mhd,
                                        const char *method)
{
    struct connection *connection = connection_of(mhd);
    const char *target = connection ? connection_target(connection) : NULL;
    struct error err;
    struct http_request *req = target ? mem_alloc(1, sizeof *req, &err) : NULL;

    if (!req)
        return NULL;
    req->server = server;
    req->store = server->options.store;
    req->mhd = mhd;
    req->connection = connection;
    req->target = target;
    req->began_us = clock_steady_us();
    request_log_assign_id(req);
    /* The log line is written after libmicrohttpd has dropped its own copy. */
    req->method = arena_strdup(&req->arena, method, &err);
    if (req->method)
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
    if (!req->abandoned)
        req->failure = *err;
    release_body(req);
    gate_yield(&req->server->gate, &req->ticket);
}

static bool take_head(struct http_request *req)
{
    struct error err = {0};

    if (dispatch_admit(req, &err) < 0 ||
        ((req->route->flags & ROUTE_STREAMS_BODY) && req->route->handle(req, &err) < 0))
        fail(req, &err);
    if (req->abandoned)
        return false;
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
                                                : handling_run(req, &err)) < 0)
        fail(req, &err);
    release_body(req);
    return send_reply(req);
}

enum MHD_Result exchange_advance(void *context, struct MHD_Connection *mhd, const char *url,
                                 const char *method, const char *version, const char *data,
                                 size_t *size, void **request)
{
    bool first = *request == NULL;
    bool alive = true;

    (void)url, (void)version;
    if (first)
        *request = request_new(context, mhd, method);
    struct http_request *req = *request;

    /* A reply that was queued during shutdown is dropped, and this is then called again. */
    if (!req || req->reply.status)
        return MHD_NO;
    connection_begin_work(req->connection);
    if (first)
        alive = take_head(req);
    else if (*size > 0)
        take_body(req, data, *size);
    else
        alive = take_end(req);
    *size = 0;
    connection_end_work(req->connection, turn_is_heavy(req));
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
    traffic_count(server->traffic, req, complete);
    request_log_write(req, complete);
    gate_leave(&server->gate, &req->ticket);
    connection_end_work(req->connection, false);
    if (req->refused_early && complete)
        connection_linger(req->connection);
    http_reply_release(&req->reply);
    arena_release(&req->arena);
    account_release(&req->account);
    free(req);
}
