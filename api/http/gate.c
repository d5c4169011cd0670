#include "api/http/gate.h"

static bool take_place(struct gate *gate, enum http_load load)
{
    unsigned taken = gate->taken[load];

    while (taken < gate->places[load])
        if (atomic_compare_exchange_weak(&gate->taken[load], &taken, taken + 1))
            return true;
    return false;
}

int gate_enter(struct gate *gate, enum http_load load, struct ticket *ticket, struct error *err)
{
    /* Counted before the flag is read, so a drain that sees no request has missed none. */
    gate->in_flight++;
    if (gate->draining) {
        gate->in_flight--;
        return error_set_code(err, CODE_DRAINING, "the server is shutting down; try again shortly");
    }
    ticket->in_flight = true;
    if (load != LOAD_LIGHT && !take_place(gate, load))
        return error_set_code(err, CODE_BUSY,
                              "the server is at its limit of %u %s requests at once; try again "
                              "shortly",
                              gate->places[load], gate_load_name(load));
    ticket->place = load;
    return 0;
}

void gate_yield(struct gate *gate, struct ticket *ticket)
{
    if (ticket->place != LOAD_LIGHT)
        gate->taken[ticket->place]--;
    ticket->place = LOAD_LIGHT;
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
    static const char *const NAMES[LOAD_COUNT] = {"light", "download", "upload", "work"};

    return NAMES[load];
}
