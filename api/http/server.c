#include "api/http/server.h"

#include <microhttpd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "api/http/connections.h"
#include "api/http/exchange.h"
#include "api/http/traffic.h"
#include "base/log.h"
#include "base/mem.h"

enum {
    /* Half of this is the buffer for one recv. libmicrohttpd clears that half for every reply and
     * the whole between requests, so each connection really occupies it. */
    CONNECTION_MEMORY = 256 << 10,
};

static const char TLS_PRIORITIES[] = "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1";

/* Most of the library's messages are about one client hanging up, which the request's own line
 * tells. Those about the process running out of something are passed on. */
PRINTF_LIKE(2, 0) static void on_message(void *context, const char *format, va_list args)
{
    char text[256];

    (void)context;
    if (!strstr(format, "thread") && !strstr(format, "accept") && !strstr(format, "limit"))
        return;
    vsnprintf(text, sizeof text, format, args);
    log_message(LOG_WARN, "libmicrohttpd: %.*s", (int)strcspn(text, "\n"), text);
}

static void on_connection(void *context, struct MHD_Connection *mhd, void **connection,
                          enum MHD_ConnectionNotificationCode event)
{
    struct http_server *server = context;
    struct error err;

    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        int socket = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;

        *connection = connections_add(server->connections, socket, &err);
        if (!*connection)
            shutdown(socket, SHUT_RDWR);
    } else if (*connection) {
        connections_remove(server->connections, *connection);
    }
}

static struct MHD_Daemon *start_daemon(struct http_server *server, int socket)
{
    const struct http_options *options = &server->options;
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_INTERNAL_POLLING_THREAD |
                     MHD_USE_POLL | MHD_USE_ITC | MHD_USE_ERROR_LOG;
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)options->tls_cert},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)options->tls_key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, (void *)TLS_PRIORITIES},
        {MHD_OPTION_END, 0, NULL},
    };

    if (options->tls_cert)
        flags |= MHD_USE_TLS;
    else
        tls[0].option = MHD_OPTION_END;
    /* clang-format off */
    return MHD_start_daemon(flags, 0, NULL, NULL, exchange_advance, server,
        MHD_OPTION_EXTERNAL_LOGGER, on_message, NULL,
        MHD_OPTION_LISTEN_SOCKET, socket,
        MHD_OPTION_CONNECTION_LIMIT, options->max_connections + HTTP_SPARE_SOCKETS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_URI_LOG_CALLBACK, exchange_begin, server,
        MHD_OPTION_NOTIFY_COMPLETED, exchange_end, server,
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    /* clang-format on */
}

int http_server_start(const struct http_options *options, int socket, struct http_server **out,
                      struct error *err)
{
    struct http_server *server = mem_alloc(1, sizeof *server, err);

    if (!server || traffic_new(&server->traffic, err) < 0 ||
        connections_new(options->max_connections, options->idle_ms, &server->connections, err) <
            0) {
        close(socket);
        http_server_stop(server);
        return -1;
    }
    server->options = *options;
    gate_init(&server->gate, options->max_downloads, options->max_uploads,
              options->max_connections);
    server->daemon = start_daemon(server, socket);
    if (!server->daemon) {
        http_server_stop(server);
        if (options->tls_cert)
            return error_set(err, ERROR_BAD_FORMAT,
                             "cannot start TLS: the certificate and the key must be PEM files "
                             "that belong together, and the key must have no passphrase");
        return error_set(err, ERROR_IO, "cannot start the HTTP server");
    }
    *out = server;
    return 0;
}

void http_server_begin_drain(struct http_server *server)
{
    gate_drain(&server->gate);
}

unsigned http_server_in_flight(struct http_server *server)
{
    return server->gate.in_flight;
}

void http_server_stop(struct http_server *server)
{
    if (!server)
        return;
    if (server->daemon) {
        gate_drain(&server->gate);
        MHD_stop_daemon(server->daemon);
    }
    connections_free(server->connections);
    traffic_free(server->traffic);
    free(server);
}
