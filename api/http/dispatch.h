/* Everything that a request's head decides: its route, its rights, its query and its place. */
#ifndef API_HTTP_DISPATCH_H
#define API_HTTP_DISPATCH_H

#include "api/http/request.h"

enum { LIMIT_REQUEST_HEAD = 64 << 10 }; /* Bytes of the request line and the headers. */

/* Fills in the request's host, route, captures, query, run, grant, precondition, length and
 * ticket. */
int dispatch_admit(struct http_request *req, struct error *err);
/* Refuses a body of that size if the route does not take it. */
int dispatch_check_body_size(const struct http_route *route, uint64_t size, struct error *err);

#endif
