/* A route: what it matches, who may call it, what it accepts, and its handler.
 *
 * By the time a handler runs, the caller holds the route's scope for the run in the path, and the
 * query has only the parameters listed here. A handler returns 0 after one call of http_reply_*,
 * or -1, and the dispatcher turns `err` into a problem body. A GET route also answers HEAD.
 * A handler of SCOPE_READ may be run several times for one request; see handling.h. */
#ifndef API_HTTP_ROUTE_H
#define API_HTTP_ROUTE_H

#include <stddef.h>

#include "base/error.h"

struct http_request;

/* Each scope includes those before it. */
enum token_scope {
    SCOPE_NONE,
    SCOPE_READ,
    SCOPE_WRITE,
    SCOPE_ADMIN,
    SCOPE_OPERATOR, /* An admin token with no run glob. */
};

/* Every kind but the first has a limited number of places; turn.h says who needs one. */
enum http_load { LOAD_LIGHT, LOAD_DOWNLOAD, LOAD_UPLOAD, LOAD_WORK, LOAD_WATCH, LOAD_COUNT };

enum route_flag {
    /* The handler runs before the body arrives, and calls http_request_receive. */
    ROUTE_STREAMS_BODY = 1 << 0,
    /* Unknown parameters are ignored. */
    ROUTE_ANY_QUERY = 1 << 1,
    /* It still answers while the server drains. */
    ROUTE_PROBE = 1 << 2,
    /* Its client is huggingface_hub. See http_request_is_hub_lookup. A download that is refused for
     * load gets 429, since that client takes 503 as final. */
    ROUTE_HUB = 1 << 3,
    /* It writes only if req->precondition holds. Other writes refuse a request that has one. */
    ROUTE_CONDITIONAL = 1 << 4,
};

struct http_route {
    const char *method;
    /* A segment "{name}" matches any one segment, and a last "{name*}" the rest of the path.
     * "{run}", with "{owner}" before it if there is one, is checked against the token. */
    const char *pattern;
    int (*handle)(struct http_request *req, struct error *err);
    /* Query parameters, between spaces; "name*" may be repeated. NULL for none. */
    const char *parameters;
    size_t max_body; /* A body of up to this size is read into req->body. 0 for none. */
    enum token_scope scope;
    enum http_load load;
    unsigned flags;
    const void *context; /* For a handler that serves several routes, what this one is for. */
    /* Lists further parameters in the same way, for a route whose use case defines them. */
    const char *(*more_parameters)(const void *context);
};

#endif
