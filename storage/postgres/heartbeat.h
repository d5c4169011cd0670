/* Sharing an index in PostgreSQL: a thread renews this process's row of `owners` and its leases.
 * Expiry goes by each replica's own clock, so the clocks must agree within a few seconds. */
#ifndef STORAGE_POSTGRES_HEARTBEAT_H
#define STORAGE_POSTGRES_HEARTBEAT_H

#include "storage/cluster.h"
#include "storage/index/db.h"

/* `index` and `owner` must outlive *out. */
int heartbeat_start(struct index *index, const char *owner, struct cluster **out,
                    struct error *err);

#endif
