/* What a process adds when others use the same index: it shows that it lives, and what it reads.
 *
 * From its opening to `free` it keeps its row of `owners`, and its rows of `leases`, from expiring.
 * The collector of any process honours those rows. It embeds `struct cluster` first. */
#ifndef STORAGE_CLUSTER_H
#define STORAGE_CLUSTER_H

#include <stdint.h>

#include "base/error.h"

enum {
    /* An object that no row names may be another process's upload, until it is this old. */
    CLUSTER_GRACE_MS = 6 * 3600 * 1000,
    /* So no process names an object that it began to write longer ago than this. */
    CLUSTER_WRITE_LIMIT_MS = 3600 * 1000,
};

struct cluster {
    void (*free)(struct cluster *cluster);
    /* Called for every lease, from any thread. On success every process can see a lease on the
     * version, until `release` was called as many times. */
    int (*hold)(struct cluster *cluster, int64_t version, struct error *err);
    void (*release)(struct cluster *cluster, int64_t version);
};

#endif
