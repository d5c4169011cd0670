/* Finding a request's route, and holding its query to what the route lists. */
#ifndef API_HTTP_ROUTER_H
#define API_HTTP_ROUTER_H

#include <stdbool.h>

#include "api/http/route.h"
#include "api/http/target.h"

enum { ROUTER_ALLOW_SIZE = 64 };

struct route_match {
    const struct http_route *route;
    struct http_pairs captures; /* What the pattern's names matched, in the arena. */
    /* If only the method was wrong, the methods that the path has; else empty. */
    char allow[ROUTER_ALLOW_SIZE];
};

/* `tables` ends with NULL, and each table with a zeroed route. The first match wins. */
int router_match(const struct http_route *const *tables, const char *method,
                 const struct http_target *target, struct arena *arena, struct route_match *out,
                 struct error *err);

bool router_lists_parameter(const struct http_route *route, const char *name);
/* Refuses a parameter that the route does not list, or that is repeated and may not be. */
int router_check_query(const struct http_route *route, struct http_pairs query, struct error *err);

#endif
