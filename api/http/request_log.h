/* The one log line of each request. It holds no header but the request id, and of the query only
 * the parameters that the route lists, so a token or a key cannot reach it even by a client's
 * mistake. */
#ifndef API_HTTP_REQUEST_LOG_H
#define API_HTTP_REQUEST_LOG_H

#include <stdbool.h>

#include "api/http/request.h"

/* Stands for the status of a request whose client left before any reply, as in nginx. */
enum { STATUS_CLIENT_LEFT = 499 };

/* Takes the client's X-Request-Id if it is a plain word, and makes one up otherwise. */
void request_log_assign_id(struct http_request *req);
/* `complete` says that the whole reply was sent. */
void request_log_write(const struct http_request *req, bool complete);

#endif
