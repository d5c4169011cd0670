/* The routes of the service, one table per resource. api/openapi.json describes the same set. */
#ifndef API_ROUTES_ROUTES_H
#define API_ROUTES_ROUTES_H

#include "api/http/route.h"

#define RUN_PATH "/v1/checkpoints/{run}"
#define VERSION_PATH RUN_PATH "/{version}"

extern const struct http_route admin_routes[];
extern const struct http_route catalog_routes[];
extern const struct http_route document_routes[];
extern const struct http_route metrics_routes[];
extern const struct http_route probe_routes[];
extern const struct http_route retention_routes[];
extern const struct http_route tag_routes[];
extern const struct http_route upload_routes[];
extern const struct http_route view_routes[];

/* Every table, the hub's and the web page's included. Ends with NULL. */
extern const struct http_route *const route_tables[];

#endif
