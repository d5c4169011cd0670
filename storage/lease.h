/* A lease keeps the collector away from a version's files and blobs, even once it is deleted. */
#ifndef STORAGE_LEASE_H
#define STORAGE_LEASE_H

#include <stdint.h>

#include "storage/storage.h"

struct lease;

/* Resolve the version first, then lease its `seq`, and only then read its files. The lease is
 * registered before the row is looked at again, so it cannot race the collector: a version that was
 * deleted in between is ERROR_NOT_FOUND, and the caller resolves its reference anew.
 * The caller ends *out with lease_release, which accepts NULL and may run on any thread. */
int lease_take(struct storage *storage, int64_t version, struct lease **out, struct error *err);
void lease_release(struct lease *lease);

#endif
