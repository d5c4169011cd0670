#include "api/http/turn.h"

#include "api/http/connections.h"
#include "api/http/server.h"

enum { PERIOD_MS = 2000, SMALL_DOWNLOAD = 1 << 20 };

bool turn_is_waiting(const struct http_request *req)
{
    return req->ticket.state == TICKET_WAITING;
}

bool turn_is_heavy(const struct http_request *req)
{
    return req->ticket.state != TICKET_NO_PLACE;
}

static int check_client(struct http_request *req, struct error *err)
{
    req->abandoned = http_request_is_abandoned(req);
    return req->abandoned ? error_set(err, ERROR_UNAVAILABLE, "the client has gone") : 0;
}

int turn_wait(struct http_request *req, struct error *err)
{
    if (!turn_is_waiting(req))
        return 0;
    if (gate_wait(&req->server->gate, &req->ticket, PERIOD_MS, err) < 0)
        return -1;
    return check_client(req, err);
}

int turn_watch(struct http_request *req, struct error *err)
{
    struct gate *gate = &req->server->gate;

    if (gate_check_open(gate, err) < 0 ||
        (!turn_is_heavy(req) && gate_join(gate, LOAD_WATCH, &req->ticket, err) < 0))
        return -1;
    return check_client(req, err);
}

int turn_admit(struct http_request *req, struct error *err)
{
    struct gate *gate = &req->server->gate;
    enum http_load load = req->route->load;

    if (req->route->flags & ROUTE_PROBE)
        return 0;
    if (gate_enter(gate, http_request_is_hub_lookup(req),
                   connections_engaged(req->server->connections), &req->ticket, err) < 0)
        return -1;
    if (load == LOAD_LIGHT || load == LOAD_DOWNLOAD)
        return 0;
    if (gate_join(gate, load, &req->ticket, err) < 0)
        return -1;
    while (turn_is_waiting(req))
        if (turn_wait(req, err) < 0)
            return -1;
    return 0;
}

int turn_begin_download(struct http_request *req, struct error *err)
{
    if (req->route->load != LOAD_DOWNLOAD || req->reply.stream_length <= SMALL_DOWNLOAD)
        return 0;
    if (gate_join(&req->server->gate, LOAD_DOWNLOAD, &req->ticket, err) < 0)
        return -1;
    return turn_wait(req, err);
}
