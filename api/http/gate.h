/* Admission: how many requests of each kind may be under way, the line of those that wait for a
 * place, and the stop to new ones. Threads may share a gate.
 *
 * 1. A place that comes free goes straight to the first in its line, so nobody overtakes.
 * 2. Requests are refused before they take the last connections, which are left for probes. */
#ifndef API_HTTP_GATE_H
#define API_HTTP_GATE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "api/http/route.h"

enum ticket_state { TICKET_NO_PLACE, TICKET_WAITING, TICKET_PLACED };

/* What one request holds. A zeroed ticket holds nothing. */
struct ticket {
    bool in_flight;
    _Atomic enum ticket_state state;
    enum http_load load;
    pthread_cond_t called;
    TAILQ_ENTRY(ticket) link;
};

struct gate {
    unsigned places[LOAD_COUNT];
    unsigned most_waiting, most_engaged;
    /* Anybody may read these. */
    atomic_uint taken[LOAD_COUNT], waiting[LOAD_COUNT];
    atomic_uint in_flight;
    atomic_bool draining;

    pthread_mutex_t lock;
    TAILQ_HEAD(, ticket) lines[LOAD_COUNT];
};

/* Shares out the connections, of which at least 8 must be left beside the downloads and uploads. */
void gate_init(struct gate *gate, unsigned downloads, unsigned uploads, unsigned connections);
/* Ends every wait, and refuses new requests. */
void gate_drain(struct gate *gate);
/* ERROR_UNAVAILABLE once that was called. */
int gate_check_open(const struct gate *gate, struct error *err);

/* Counts the request as under way. Unless it is `urgent`, that is ERROR_UNAVAILABLE while the
 * server drains, or if too many connections are `engaged` (see connections.h). */
int gate_enter(struct gate *gate, bool urgent, unsigned engaged, struct ticket *ticket,
               struct error *err);
/* Takes a place of that kind, or else joins its line. ERROR_UNAVAILABLE if the line is full.
 * Uploads have no line, since their clients would stall in the middle of sending, and
 * neither have watches. */
int gate_join(struct gate *gate, enum http_load load, struct ticket *ticket, struct error *err);
/* Returns once the ticket has its place, or after `wait_ms`. ERROR_UNAVAILABLE if the server drains
 * while it waits. */
int gate_wait(struct gate *gate, struct ticket *ticket, int64_t wait_ms, struct error *err);
/* Gives up the place or leaves the line, while the request itself still counts as under way. */
void gate_yield(struct gate *gate, struct ticket *ticket);
void gate_leave(struct gate *gate, struct ticket *ticket);

bool gate_is_full(const struct gate *gate, enum http_load load);
/* "download", "upload", "work", "watch" or "light". */
const char *gate_load_name(enum http_load load);

#endif
