/* Who may call a route. With tokens, the bearer token decides. Without them everyone who can
 * connect may, except a web page from elsewhere that is using a visitor's browser to get here. */
#ifndef API_ACCESS_GUARD_H
#define API_ACCESS_GUARD_H

#include <stdbool.h>

#include "api/http/request.h"

/* Sets req->grant and checks it against the scope of req->route. */
int guard_admit(struct http_request *req, struct error *err);

#endif
