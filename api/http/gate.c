#include "api/http/gate.h"

#include "base/checked.h"
#include "base/clock.h"

enum { WORK_PLACES = 320 };

void gate_init(struct gate *gate, unsigned downloads, unsigned uploads, unsigned connections)
{
    unsigned spare = connections - downloads - uploads;
    unsigned work = (unsigned)min_u64(spare / 4, WORK_PLACES);

    /* As many connections again stay out of the lines: half for light requests, half for probes. */
    *gate = (struct gate){
        .places = {[LOAD_DOWNLOAD] = downloads, [LOAD_UPLOAD] = uploads, [LOAD_WORK] = work},
        .most_waiting = spare - 2 * work,
        .most_engaged = connections - work / 2,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    /* These hold a connection as those in a line do, so they take their room from the lines. */
    gate->places[LOAD_WATCH] = gate->most_waiting / 2;
    for (size_t load = 0; load < LOAD_COUNT; load++)
        TAILQ_INIT(&gate->lines[load]);
}

void gate_drain(struct gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    gate->draining = true;
    for (size_t load = 0; load < LOAD_COUNT; load++)
        for (struct ticket *at = TAILQ_FIRST(&gate->lines[load]); at; at = TAILQ_NEXT(at, link))
            pthread_cond_signal(&at->called);
    pthread_mutex_unlock(&gate->lock);
}

static int refuse_draining(struct error *err)
{
    return error_set_code(err, CODE_DRAINING, "the server is shutting down; try again shortly");
}

int gate_check_open(const struct gate *gate, struct error *err)
{
    return gate->draining ? refuse_draining(err) : 0;
}

int gate_enter(struct gate *gate, bool urgent, unsigned engaged, struct ticket *ticket,
               struct error *err)
{
    /* Counted before the flag is read, so a drain that sees no request has missed none. */
    gate->in_flight++;
    bool crowded = engaged > gate->most_engaged;
    bool draining = gate->draining;

    ticket->in_flight = urgent || !(crowded || draining);
    if (ticket->in_flight)
        return 0;
    gate->in_flight--;
    if (draining)
        return refuse_draining(err);
    return error_set_code(err, CODE_BUSY,
                          "the server is at its limit of %u requests at once; try again shortly",
                          gate->most_engaged);
}

bool gate_is_full(const struct gate *gate, enum http_load load)
{
    return gate->taken[load] >= gate->places[load];
}

static bool has_room_to_wait(const struct gate *gate)
{
    return gate->waiting[LOAD_DOWNLOAD] + gate->waiting[LOAD_WORK] + gate->taken[LOAD_WATCH] <
           gate->most_waiting;
}

static bool has_place(const struct gate *gate, enum http_load load)
{
    return !gate_is_full(gate, load) && (load != LOAD_WATCH || has_room_to_wait(gate));
}

static bool may_wait(const struct gate *gate, enum http_load load)
{
    return (load == LOAD_DOWNLOAD || load == LOAD_WORK) && has_room_to_wait(gate);
}

int gate_join(struct gate *gate, enum http_load load, struct ticket *ticket, struct error *err)
{
    int rc = 0;

    pthread_mutex_lock(&gate->lock);
    ticket->load = load;
    if (has_place(gate, load)) {
        gate->taken[load]++;
        ticket->state = TICKET_PLACED;
    } else if (may_wait(gate, load)) {
        ticket->called = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
        TAILQ_INSERT_TAIL(&gate->lines[load], ticket, link);
        gate->waiting[load]++;
        ticket->state = TICKET_WAITING;
    } else {
        rc = error_set_code(err, CODE_BUSY,
                            "the server is at its limit of %u %s requests at once, and no more "
                            "may wait; try again shortly",
                            gate->places[load], gate_load_name(load));
    }
    pthread_mutex_unlock(&gate->lock);
    return rc;
}

int gate_wait(struct gate *gate, struct ticket *ticket, int64_t wait_ms, struct error *err)
{
    int64_t deadline = clock_steady_ms() + wait_ms;

    pthread_mutex_lock(&gate->lock);
    while (ticket->state == TICKET_WAITING && !gate->draining)
        if (!clock_wait_until(&ticket->called, &gate->lock, deadline))
            break;
    bool ended = ticket->state == TICKET_WAITING && gate->draining;

    pthread_mutex_unlock(&gate->lock);
    return ended ? refuse_draining(err) : 0;
}

static void leave_line(struct gate *gate, struct ticket *ticket)
{
    TAILQ_REMOVE(&gate->lines[ticket->load], ticket, link);
    gate->waiting[ticket->load]--;
}

static void pass_place(struct gate *gate, enum http_load load)
{
    struct ticket *next = TAILQ_FIRST(&gate->lines[load]);

    if (!next) {
        gate->taken[load]--;
        return;
    }
    leave_line(gate, next);
    next->state = TICKET_PLACED;
    pthread_cond_signal(&next->called);
}

void gate_yield(struct gate *gate, struct ticket *ticket)
{
    if (ticket->state == TICKET_NO_PLACE)
        return;
    pthread_mutex_lock(&gate->lock);
    if (ticket->state == TICKET_WAITING)
        leave_line(gate, ticket);
    else
        pass_place(gate, ticket->load);
    ticket->state = TICKET_NO_PLACE;
    pthread_mutex_unlock(&gate->lock);
}

void gate_leave(struct gate *gate, struct ticket *ticket)
{
    gate_yield(gate, ticket);
    if (ticket->in_flight)
        gate->in_flight--;
    ticket->in_flight = false;
}

const char *gate_load_name(enum http_load load)
{
    static const char *const NAMES[LOAD_COUNT] = {"light", "download", "upload", "work", "watch"};

    return NAMES[load];
}
