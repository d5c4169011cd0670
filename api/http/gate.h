/* Admission: how many requests of each kind may be under way, and the stop to new ones.
 * Threads may share a gate. */
#ifndef API_HTTP_GATE_H
#define API_HTTP_GATE_H

#include <stdatomic.h>
#include <stdbool.h>

#include "api/http/route.h"

/* Ready once `places` is set. LOAD_LIGHT has no limit. */
struct gate {
    unsigned places[LOAD_COUNT];
    atomic_uint taken[LOAD_COUNT];
    atomic_uint in_flight;
    atomic_bool draining;
};

/* What one request holds. A zeroed ticket holds nothing. */
struct ticket {
    bool in_flight;
    enum http_load place;
};

/* ERROR_UNAVAILABLE if every place of that kind is taken, or the server is draining. */
int gate_enter(struct gate *gate, enum http_load load, struct ticket *ticket, struct error *err);
/* Frees the request's place for another, while the request itself still counts as under way. */
void gate_yield(struct gate *gate, struct ticket *ticket);
void gate_leave(struct gate *gate, struct ticket *ticket);

/* "download", "upload", "work" or "light". */
const char *gate_load_name(enum http_load load);

#endif
