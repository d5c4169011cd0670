/* Running a request's handler under its memory account (base/account.h). */
#ifndef API_HTTP_HANDLING_H
#define API_HTTP_HANDLING_H

#include "api/http/request.h"

/* Calls the handler of a route whose body is at hand, and reads the start of its reply. The
 * handler of a route that only reads is charged to req->account: it may be stopped and run again
 * when memory is short, and is stopped for good when the client has gone. */
int handling_run(struct http_request *req, struct error *err);

#endif
