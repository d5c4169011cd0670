/* The web page: static files, built into the binary, that call the API as any client does. */
#ifndef API_WEB_WEB_H
#define API_WEB_WEB_H

#include "api/http/route.h"

extern const struct http_route web_routes[];

#endif
