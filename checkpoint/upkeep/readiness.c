#include "checkpoint/upkeep/readiness.h"

#include "storage/soundness.h"
#include "storage/storage.h"

int readiness_check(struct store *store, struct error *err)
{
    return storage_ready(store->storage, err);
}

int readiness_check_index(struct store *store, struct error *err)
{
    return soundness_require(store->storage, err);
}

bool readiness_takes_writes(const struct store *store)
{
    return storage_takes_writes(store->storage);
}
