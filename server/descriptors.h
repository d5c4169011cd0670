/* Keeps the server's limits within the descriptors that the process may open. */
#ifndef SERVER_DESCRIPTORS_H
#define SERVER_DESCRIPTORS_H

#include "api/http/server.h"

/* Raises the process's limit as far as it may. If that is too low for the connections of `options`,
 * it lowers them, and the downloads and uploads with them, and logs a warning. It fails if the
 * limit is too low to serve at all. */
int descriptors_fit(struct http_options *options, struct error *err);

#endif
