/* Handing a finished reply to libmicrohttpd. */
#ifndef API_HTTP_SEND_H
#define API_HTTP_SEND_H

#include <stdbool.h>

#include "api/http/request.h"

/* Queues req->reply, or the problem document for req->failure. False if the connection must end. */
bool send_reply(struct http_request *req);

#endif
