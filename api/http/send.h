/* Handing a finished reply to libmicrohttpd. */
#ifndef API_HTTP_SEND_H
#define API_HTTP_SEND_H

#include <stdbool.h>

#include "api/http/request.h"

/* Reads the start of a streamed reply before its status is sent, so that a back end that is away,
 * or damage there, gets a problem body. A short body then needs no stream at all. */
int send_read_first_block(struct http_request *req, struct error *err);
/* Queues req->reply, or the problem document for req->failure. False if the connection must end. */
bool send_reply(struct http_request *req);

#endif
