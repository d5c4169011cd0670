/* For a repair: finds the objects of blobs that were stored anew after the index was saved.
 *
 * Compression gives a blob a new object and removes the old one, so an index that has gone back in
 * time names objects that are gone, even for versions that nobody deleted. Each key has its blob's
 * digest, and each compressed object names its bases, which is enough to find them again. */
#ifndef STORAGE_RELINK_H
#define STORAGE_RELINK_H

#include "storage/storage.h"

/* Moves each blob that cannot be read to another object that has its bytes, and counts them. */
int relink_blobs(struct storage *storage, uint64_t *count, struct error *err);

#endif
