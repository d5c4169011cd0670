/* What a process adds when others use the same index: it shows that it lives, and what it reads.
 *
 * From its opening to `free` it keeps its row of `owners`, and its rows of `leases`, from expiring,
 * as far as the index takes writes. The collector of any process honours those rows, and asks
 * `is_held` for the leases that have none. Any thread may call these functions.
 * An implementation embeds `struct cluster` first. */
#ifndef STORAGE_CLUSTER_H
#define STORAGE_CLUSTER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "storage/index/db.h"

enum {
    /* An object that no row names may be another process's upload, until it is this old. */
    CLUSTER_GRACE_MS = 6 * 3600 * 1000,
    /* So no process names an object that it began to write longer ago than this. */
    CLUSTER_WRITE_LIMIT_MS = 3600 * 1000,
};

struct cluster {
    void (*free)(struct cluster *cluster);
    /* Called for every lease. On success every process can see a lease on the version, until
     * `release` was called as many times. Neither waits for a writer, nor needs to write. */
    int (*hold)(struct cluster *cluster, int64_t version, struct error *err);
    void (*release)(struct cluster *cluster, int64_t version);
    /* Whether another process may hold a lease on the version; true where that cannot be told.
     * The collector asks after it has seen that the version or file is deleted. */
    bool (*is_held)(struct cluster *cluster, int64_t version);
    /* Fails if `hold` would. */
    int (*ready)(struct cluster *cluster, struct error *err);
    /* Whether the latest trial of a write succeeded. It does not wait. */
    bool (*takes_writes)(const struct cluster *cluster);
    /* Runs `body` outside any transaction, so that it waits for no writer and no standby. Fails at
     * once while the index is read-only. */
    int (*write_aside)(struct cluster *cluster, db_body_fn *body, void *context, struct error *err);
};

#endif
