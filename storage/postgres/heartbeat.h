/* Sharing an index in PostgreSQL. One thread renews this process's row of `owners` and its leases,
 * and another tries a write at each beat, to know whether the database takes any.
 *
 * A lease is two things, both made on a connection that waits for no writer and no standby:
 * 1. A shared advisory lock, which works in a read-only database but ends with the connection.
 * 2. A row of `leases`, which needs a write but outlasts the connection. It expires by the
 *    database's clock, so the replicas' clocks need not agree.
 *
 * A restart or a failover may take both away. So after any such trouble every version counts as
 * held, until the other replicas have had the time to take their leases again. */
#ifndef STORAGE_POSTGRES_HEARTBEAT_H
#define STORAGE_POSTGRES_HEARTBEAT_H

#include "storage/cluster.h"
#include "storage/index/db.h"

/* `index` and `owner` must outlive *out. */
int heartbeat_start(struct index *index, const char *owner, struct cluster **out,
                    struct error *err);

#endif
