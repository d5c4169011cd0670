#include "checkpoint/upkeep/readiness.h"

#include "storage/storage.h"

int readiness_check(struct store *store, struct error *err)
{
    return storage_ready(store->storage, err);
}
