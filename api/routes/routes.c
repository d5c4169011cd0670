#include "api/routes/routes.h"

#include "api/hub/hub.h"
#include "api/web/web.h"

const struct http_route *const route_tables[] = {
    probe_routes,     view_routes,  upload_routes,  catalog_routes, document_routes, tag_routes,
    retention_routes, admin_routes, metrics_routes, hub_routes,     web_routes,      NULL,
};
