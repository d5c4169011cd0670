/* The open connections, and the watch that ends those which go nowhere.
 *
 * libmicrohttpd's own timeout is not used. It sees a download advance only when a large part of
 * the socket's buffer has emptied, so it drops slow readers, and 0.9.75 spins through the last
 * second of each wait. Here a connection advances whenever its peer acknowledges a byte.
 *
 * 1. Time that the server spends working never counts against a client.
 * 2. A request's head must arrive within the idle time, however steadily it trickles.
 * 3. Past the limit, a new connection displaces the quietest one that neither holds a place at
 *    the gate nor waits for one, so idle sockets cannot lock out a probe. */
#ifndef API_HTTP_CONNECTIONS_H
#define API_HTTP_CONNECTIONS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct connection;
struct connections;

/* The caller ends *out with connections_free, which accepts NULL, once all are removed. */
int connections_new(unsigned limit, int64_t idle_ms, struct connections **out, struct error *err);
void connections_free(struct connections *set);

/* Borrows the socket until connections_remove. At the limit it may wait for a moment. */
struct connection *connections_add(struct connections *set, int socket, struct error *err);
void connections_remove(struct connections *set, struct connection *connection);
unsigned connections_count(struct connections *set);
/* Those that no new connection may displace: the server works for them, or they are heavy. */
unsigned connections_engaged(const struct connections *set);

/* The target of the newest request line. The connection owns the copy, because libmicrohttpd does
 * not report the end of a request whose line it refuses. It is NULL if memory ran out. */
void connection_keep_target(struct connection *connection, const char *target);
const char *connection_target(const struct connection *connection);

/* These two enclose the server's own work for a connection. `heavy` says that it goes on to hold
 * a place at the gate, or to wait for one. */
void connection_begin_work(struct connection *connection);
void connection_end_work(struct connection *connection, bool heavy);
/* Whether the peer has closed its end, or the server has cut the connection. It never blocks. */
bool connection_is_gone(const struct connection *connection);
/* Ends the sending side, then drops what the peer still sends until it closes or stalls. Closing a
 * socket with unread bytes would reset it, and the peer would lose the reply. */
void connection_linger(struct connection *connection);

#endif
