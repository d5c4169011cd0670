/* The HTTP server: libmicrohttpd with a thread per connection, over tables of routes. */
#ifndef API_HTTP_SERVER_H
#define API_HTTP_SERVER_H

#include <stdbool.h>
#include <stdint.h>

#include "api/http/gate.h"
#include "api/http/route.h"

struct store;
struct tokens;

/* What it points to is borrowed until http_server_stop. */
struct http_options {
    const struct http_route *const *routes; /* Ends with NULL. */
    struct store *store;
    struct tokens *tokens; /* NULL if every client may do everything. */
    /* With no tokens, the names between commas that Host may have beside localhost. NULL lets any
     * name in. */
    const char *allowed_hosts;
    const char *tls_cert; /* PEM text; NULL for plain HTTP. */
    const char *tls_key;
    unsigned max_downloads, max_uploads;
    unsigned max_connections; /* At least 8 more than the two above together. */
    int64_t idle_ms;
};

struct http_server {
    struct http_options options;
    struct gate gate;
    struct connections *connections;
    struct traffic *traffic;
    struct MHD_Daemon *daemon;
};

/* Sockets that may be open past the limit on connections, because the thread of a connection that
 * was displaced takes a moment to end. */
enum { HTTP_SPARE_SOCKETS = 256 };

/* Takes over the listening socket, even on failure. */
int http_server_start(const struct http_options *options, int socket, struct http_server **out,
                      struct error *err);
/* From now on new requests get 503, as does /readyz, and those in a line stop waiting. */
void http_server_begin_drain(struct http_server *server);
unsigned http_server_in_flight(struct http_server *server);
/* Cuts every connection and waits for the handlers that are running. Accepts NULL. */
void http_server_stop(struct http_server *server);

#endif
