#include "storage/lease.h"

#include "base/mem.h"
#include "storage/index/garbage.h"
#include "storage/parts.h"

struct lease {
    struct storage *storage;
    int64_t version;
    bool shared; /* The lease is recorded in the index too, for other processes. */
    LIST_ENTRY(lease) link;
};

static void enlist(struct storage *storage, struct lease *lease)
{
    pthread_mutex_lock(&storage->leases_lock);
    LIST_INSERT_HEAD(&storage->leases, lease, link);
    pthread_mutex_unlock(&storage->leases_lock);
}

/* The collector looks at a version's state first and at its leases second, and this does the
 * reverse, so at least one of the two sees the other. */
static int confirm(struct lease *lease, struct error *err)
{
    struct storage *storage = lease->storage;
    bool live = false;

    if (storage->cluster) {
        if (storage->cluster->hold(storage->cluster, lease->version, err) < 0)
            return -1;
        lease->shared = true;
    }
    if (index_version_is_live(storage->index, lease->version, &live, err) < 0)
        return -1;
    return live ? 0 : error_set(err, ERROR_NOT_FOUND, "the version was just deleted");
}

int lease_take(struct storage *storage, int64_t version, struct lease **out, struct error *err)
{
    struct lease *lease = mem_alloc(1, sizeof *lease, err);

    if (!lease)
        return -1;
    lease->storage = storage;
    lease->version = version;
    enlist(storage, lease);
    if (confirm(lease, err) < 0) {
        lease_release(lease);
        return -1;
    }
    *out = lease;
    return 0;
}

void lease_release(struct lease *lease)
{
    struct storage *storage;

    if (!lease)
        return;
    storage = lease->storage;
    if (lease->shared)
        storage->cluster->release(storage->cluster, lease->version);
    pthread_mutex_lock(&storage->leases_lock);
    LIST_REMOVE(lease, link);
    pthread_mutex_unlock(&storage->leases_lock);
    free(lease);
}

bool lease_is_held(struct storage *storage, int64_t version)
{
    const struct lease *lease;

    pthread_mutex_lock(&storage->leases_lock);
    lease = LIST_FIRST(&storage->leases);
    while (lease && lease->version != version)
        lease = LIST_NEXT(lease, link);
    pthread_mutex_unlock(&storage->leases_lock);
    return lease != NULL;
}
