/* One request, as a handler sees it. It belongs to its connection's thread, and every string that
 * comes from it lasts as long as it does. */
#ifndef API_HTTP_REQUEST_H
#define API_HTTP_REQUEST_H

#include <stdbool.h>
#include <stdint.h>

#include "api/access/tokens.h"
#include "api/http/gate.h"
#include "api/http/reply.h"
#include "api/http/route.h"
#include "api/http/target.h"
#include "base/account.h"
#include "base/limits.h"
#include "base/precondition.h"

enum { REQUEST_ID_SIZE = 65 };

/* Where a streamed body goes. */
struct http_sink {
    void *state;
    int (*write)(void *state, const void *data, size_t size, struct error *err);
    /* Called once the whole body was written. It replies or fails, as a handler does. */
    int (*finish)(void *state, struct http_request *req, struct error *err);
    /* Called last, also if the client went away. */
    void (*close)(void *state);
};

struct http_request {
    struct http_server *server;
    struct store *store;
    struct arena arena;
    const char *method;
    const char *target; /* The path and the query, as they arrived. */
    const char *host;   /* From the target if that is a whole URL, else from Host; or NULL. */
    const struct http_route *route;
    struct http_pairs captures, query;
    char run[LIMIT_NAME + 1]; /* The path's run in its stored spelling; empty if it has none. */
    struct grant grant;
    struct precondition precondition;
    int64_t length;     /* Of the body; -1 if it comes in chunks. */
    struct buffer body; /* See http_route's max_body. */
    struct http_reply reply;

    /* The rest is for api/http alone. */
    struct MHD_Connection *mhd;
    struct connection *connection;
    char id[REQUEST_ID_SIZE];
    int64_t began_us;
    struct ticket ticket;
    struct http_sink sink;
    struct account account;
    size_t body_charge; /* Counted against the store's memory budget. */
    uint64_t bytes_in, bytes_out;
    bool refused_early;
    bool abandoned; /* Its client left while it waited, which is no failure of the server's. */
    struct error failure; /* Its kind is ERROR_NONE until something fails. */
};

/* Each gives NULL if there is none such. */
const char *http_request_header(const struct http_request *req, const char *name);
const char *http_request_capture(const struct http_request *req, const char *name);
const char *http_request_parameter(const struct http_request *req, const char *name);

/* Every line of that header, joined by commas. *out is NULL if there is none. */
int http_request_header_list(struct http_request *req, const char *name, const char **out,
                             struct error *err);

/* "true" or "false"; an absent parameter is false. */
int http_request_flag(const struct http_request *req, const char *name, bool *out,
                      struct error *err);
/* A decimal number in [min, max]; an absent parameter leaves *out as it is. */
int http_request_number(const struct http_request *req, const char *name, uint64_t min,
                        uint64_t max, uint64_t *out, struct error *err);

bool http_request_is_head(const struct http_request *req);
/* Whether it asks the hub anything but a file's bytes. If that fails, huggingface_hub silently uses
 * what the name meant last time, so neither load nor a drain turns such a request away. */
bool http_request_is_hub_lookup(const struct http_request *req);
/* Whether the client has hung up, so that nobody waits for the reply. Any thread may ask while the
 * request lasts, at the cost of one system call. A client that has closed only its sending side
 * counts as gone, since TCP does not tell the two apart. */
bool http_request_is_abandoned(const struct http_request *req);
/* The same question, for work in the layers below. */
struct account_watch http_request_watch(const struct http_request *req);
struct bytes http_request_body(const struct http_request *req);
/* For a route that streams its body, in place of a reply. Takes over the sink. Returns 0. */
int http_request_receive(struct http_request *req, struct http_sink sink);

#endif
