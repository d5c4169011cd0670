#include "api/http/connections.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/ticker.h"

enum {
    WATCH_PERIOD_MS = 250,
    /* A connection this young is not displaced: its request may be on the way. */
    GRACE_MS = 150,
    LINGER_BLOCK = 64 << 10,
};

struct connection {
    struct connections *set;
    int socket;
    char *target;
    atomic_bool working, heavy;
    _Atomic int64_t advanced_at_ms;
    /* The rest is guarded by the set's lock. */
    uint64_t acknowledged;
    bool cut;
    LIST_ENTRY(connection) link;
};

struct connections {
    unsigned limit;
    int64_t idle_ms;
    atomic_uint engaged;
    struct ticker *watcher;
    pthread_mutex_t lock;
    LIST_HEAD(, connection) all;
    unsigned live; /* The connections that the server has not shut down. */
};

/* The connection's own thread wakes, finds the socket dead and cleans up. */
static void cut(struct connections *set, struct connection *connection)
{
    shutdown(connection->socket, SHUT_RDWR);
    connection->cut = true;
    set->live--;
}

static void watch_one(struct connections *set, struct connection *connection, int64_t now)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;

    if (connection->cut || connection->working)
        return;
    if (getsockopt(connection->socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
        info.tcpi_bytes_acked != connection->acknowledged) {
        connection->acknowledged = info.tcpi_bytes_acked;
        connection->advanced_at_ms = now;
    }
    if (now - connection->advanced_at_ms > set->idle_ms)
        cut(set, connection);
}

static void watch_all(void *context)
{
    struct connections *set = context;

    pthread_mutex_lock(&set->lock);
    int64_t now = clock_steady_ms();
    for (struct connection *at = LIST_FIRST(&set->all); at; at = LIST_NEXT(at, link))
        watch_one(set, at, now);
    pthread_mutex_unlock(&set->lock);
}

int connections_new(unsigned limit, int64_t idle_ms, struct connections **out, struct error *err)
{
    struct connections *set = mem_alloc(1, sizeof *set, err);

    if (!set)
        return -1;
    *set =
        (struct connections){.limit = limit, .idle_ms = idle_ms, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (ticker_start(WATCH_PERIOD_MS, watch_all, set, &set->watcher, err) < 0) {
        free(set);
        return -1;
    }
    *out = set;
    return 0;
}

void connections_free(struct connections *set)
{
    if (!set)
        return;
    ticker_stop(set->watcher);
    free(set);
}

static bool is_engaged(const struct connection *connection)
{
    return connection->working || connection->heavy;
}

static struct connection *find_quietest(struct connections *set)
{
    struct connection *quietest = NULL;

    for (struct connection *at = LIST_FIRST(&set->all); at; at = LIST_NEXT(at, link))
        if (!at->cut && !is_engaged(at) &&
            (!quietest || at->advanced_at_ms <= quietest->advanced_at_ms))
            quietest = at;
    return quietest;
}

/* While it waits, further clients queue in the listening socket, which loses none of them. */
static void make_room(struct connections *set)
{
    struct connection *quietest = find_quietest(set);
    int64_t wait = quietest ? quietest->advanced_at_ms + GRACE_MS - clock_steady_ms() : 0;

    if (wait > 0) {
        pthread_mutex_unlock(&set->lock);
        clock_sleep_ms(wait);
        pthread_mutex_lock(&set->lock);
        quietest = find_quietest(set);
    }
    if (quietest)
        cut(set, quietest);
}

struct connection *connections_add(struct connections *set, int socket, struct error *err)
{
    struct connection *connection = mem_alloc(1, sizeof *connection, err);

    if (!connection)
        return NULL;
    connection->set = set;
    connection->socket = socket;
    pthread_mutex_lock(&set->lock);
    if (set->live >= set->limit)
        make_room(set);
    connection->advanced_at_ms = clock_steady_ms();
    LIST_INSERT_HEAD(&set->all, connection, link);
    set->live++;
    pthread_mutex_unlock(&set->lock);
    return connection;
}

void connections_remove(struct connections *set, struct connection *connection)
{
    pthread_mutex_lock(&set->lock);
    LIST_REMOVE(connection, link);
    set->live -= !connection->cut;
    set->engaged -= is_engaged(connection);
    pthread_mutex_unlock(&set->lock);
    free(connection->target);
    free(connection);
}

unsigned connections_count(struct connections *set)
{
    pthread_mutex_lock(&set->lock);
    unsigned live = set->live;

    pthread_mutex_unlock(&set->lock);
    return live;
}

unsigned connections_engaged(const struct connections *set)
{
    return set->engaged;
}

void connection_keep_target(struct connection *connection, const char *target)
{
    struct error err;

    free(connection->target);
    connection->target = mem_strdup(target, &err);
}

const char *connection_target(const struct connection *connection)
{
    return connection->target;
}

void connection_begin_work(struct connection *connection)
{
    connection->set->engaged += !is_engaged(connection);
    connection->working = true;
}

void connection_end_work(struct connection *connection, bool heavy)
{
    connection->advanced_at_ms = clock_steady_ms();
    connection->heavy = heavy;
    connection->working = false;
    connection->set->engaged -= !heavy;
}

bool connection_is_gone(const struct connection *connection)
{
    struct pollfd closed = {.fd = connection->socket, .events = POLLRDHUP};

    return poll(&closed, 1, 0) > 0;
}

void connection_linger(struct connection *connection)
{
    struct pollfd readable = {.fd = connection->socket, .events = POLLIN};
    char dropped[LINGER_BLOCK];

    /* A peer that reads to the end of the stream would otherwise wait as long as this does. */
    shutdown(connection->socket, SHUT_WR);
    for (;;) {
        ssize_t size = recv(connection->socket, dropped, sizeof dropped, MSG_DONTWAIT);

        if (size > 0)
            connection->advanced_at_ms = clock_steady_ms();
        else if (size == 0 || (errno != EAGAIN && errno != EINTR))
            return;
        else
            poll(&readable, 1, -1);
    }
}
