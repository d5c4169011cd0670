/* The serving process, from its limits to its last request. */
#include <malloc.h>
#include <signal.h>
#include <unistd.h>

#include "api/access/small_file.h"
#include "api/access/tokens.h"
#include "api/http/listener.h"
#include "api/http/server.h"
#include "api/routes/routes.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/ticker.h"
#include "checkpoint/upkeep/inventory_thread.h"
#include "checkpoint/upkeep/upkeep.h"
#include "server/commands.h"
#include "server/descriptors.h"

enum {
    DRAIN_POLL_NS = 10 * 1000 * 1000,
    /* How long handlers get to end once their connections are cut. */
    STOP_SECONDS = 8,
};

struct service {
    struct tokens *tokens;
    struct buffer tls_cert, tls_key;
    struct listener listener;
    struct store *store;
    struct ticker *upkeep;
    struct http_server *http;
};

/* Left alone, glibc raises these thresholds after the first large free, and each of its arenas
 * then keeps up to 64 MiB that nothing uses. */
static void bound_idle_heap(void)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 2 << 20);
    mallopt(M_MXFAST, 0); /* Small free chunks would keep a heap from shrinking. */
#endif
}

static struct http_options http_options_of(const struct settings *settings)
{
    const char *unlisted = settings->allow_anonymous ? NULL : "";

    return (struct http_options){
        .routes = route_tables,
        .allowed_hosts = settings->allowed_hosts ? settings->allowed_hosts : unlisted,
        .max_downloads = settings->max_downloads,
        .max_uploads = settings->max_uploads,
        .max_connections = settings->max_connections,
        .idle_ms = (int64_t)settings->idle_seconds * 1000,
    };
}

static int start_http(struct service *service, const struct settings *settings,
                      struct http_options options, struct error *err)
{
    int socket = service->listener.socket;

    options.store = service->store;
    options.tokens = service->tokens;
    options.tls_cert = settings->tls_cert ? buffer_text(&service->tls_cert) : NULL;
    options.tls_key = settings->tls_key ? buffer_text(&service->tls_key) : NULL;
    service->listener.socket = -1;
    return http_server_start(&options, socket, &service->http, err);
}

static void do_upkeep(void *store)
{
    upkeep_tick(store);
}

/* What is most often mistyped comes first, so that such a start creates no data folder. */
static int service_start(struct service *service, const struct settings *settings,
                         struct error *err)
{
    bool loopback_only = !settings->tokens && !settings->allow_anonymous;
    struct http_options options = http_options_of(settings);

    if (descriptors_fit(&options, err) < 0)
        return -1;
    if (settings->tokens && tokens_open(settings->tokens, &service->tokens, err) < 0)
        return error_wrap(err, "--tokens");
    if (settings->tokens && (settings->allow_anonymous || settings->allowed_hosts))
        log_message(LOG_WARN, "%s has no effect beside --tokens",
                    settings->allow_anonymous ? "--allow-anonymous" : "--allowed-hosts");
    if (settings->tls_cert && small_file_read(settings->tls_cert, &service->tls_cert, err) < 0)
        return error_wrap(err, "--tls-cert");
    if (settings->tls_key && small_file_read(settings->tls_key, &service->tls_key, err) < 0)
        return error_wrap(err, "--tls-key");
    if (listener_open(settings->listen, loopback_only, &service->listener, err) < 0 ||
        store_open(&settings->store, &service->store, err) < 0 ||
        inventory_thread_start(service->store, err) < 0 ||
        ticker_start(UPKEEP_TICK_SECONDS * 1000, do_upkeep, service->store, &service->upkeep, err) <
            0)
        return -1;
    return start_http(service, settings, options, err);
}

static void service_release(struct service *service)
{
    /* This interrupts any collection or scrub, those of requests included. */
    if (service->upkeep)
        upkeep_stop(service->store);
    ticker_stop(service->upkeep);
    http_server_stop(service->http);
    store_close(service->store);
    if (service->listener.socket >= 0)
        close(service->listener.socket);
    small_file_release(&service->tls_cert);
    small_file_release(&service->tls_key);
    tokens_close(service->tokens);
}

/* Ctrl-C ends the wait. A second SIGTERM does not: wrappers often pass one on twice. */
static void drain(struct http_server *http, const sigset_t *signals, unsigned seconds)
{
    const struct timespec pause = {.tv_nsec = DRAIN_POLL_NS};
    int64_t deadline_us = clock_steady_us() + (int64_t)seconds * 1000000;

    http_server_begin_drain(http);
    log_message(LOG_INFO, "draining; requests under way: %u", http_server_in_flight(http));
    while (http_server_in_flight(http) > 0 && clock_steady_us() < deadline_us)
        if (sigtimedwait(signals, NULL, &pause) == SIGINT)
            break;
    if (http_server_in_flight(http) > 0)
        log_message(LOG_WARN, "cutting off; requests under way: %u", http_server_in_flight(http));
}

static void leave_now(int signal_number)
{
    (void)signal_number;
    _exit(0);
}

int command_serve(const struct settings *settings, struct error *err)
{
    struct service service = {.listener.socket = -1};
    int signal_number = 0;
    sigset_t signals;

    log_use_json(settings->json_logs);
    bound_idle_heap();
    /* Every thread inherits this mask, so these signals reach only the waits below. */
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGHUP, SIG_IGN);

    int rc = service_start(&service, settings, err);

    if (rc == 0) {
        printf("listening on %s://%s\n", settings->tls_cert ? "https" : "http",
               service.listener.address);
        fflush(stdout);
        sigwait(&signals, &signal_number);
        drain(service.http, &signals, settings->drain_seconds);
        /* Hashing a huge view cannot be interrupted. Leaving under it is as safe as a crash. */
        signal(SIGALRM, leave_now);
        alarm(STOP_SECONDS);
    }
    service_release(&service);
    alarm(0);
    return rc;
}
