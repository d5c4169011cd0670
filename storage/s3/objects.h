/* Objects in an S3 bucket, read through a cache in the data folder.
 * The store checks each object's SHA-256 on the way in, and the reader its checksum on the way
 * out. An acknowledged PUT is durable and at once visible, so there is nothing to sync. */
#ifndef STORAGE_S3_OBJECTS_H
#define STORAGE_S3_OBJECTS_H

#include "storage/blobs/objects.h"
#include "storage/data_dir.h"

int s3_objects_open(const char *url, struct data_dir *folder, uint64_t cache_bytes,
                    struct object_store **out, struct error *err);

#endif
