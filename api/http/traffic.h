/* Counts of finished requests, for /metrics. Series are labelled by route pattern, never by what a
 * client wrote, so their number is bounded. Threads may share the counts. */
#ifndef API_HTTP_TRAFFIC_H
#define API_HTTP_TRAFFIC_H

#include <stdbool.h>

#include "api/http/request.h"

struct traffic;

int traffic_new(struct traffic **out, struct error *err);
/* Accepts NULL. */
void traffic_free(struct traffic *traffic);

/* `complete` says that the whole reply was sent. */
void traffic_count(struct traffic *traffic, const struct http_request *req, bool complete);
/* Appends the counts in Prometheus's text format. */
int traffic_report(struct traffic *traffic, struct buffer *out, struct error *err);

#endif
