/* Objects as files under blobs/ in the data folder.
 *
 * A file is written under its final name. That is safe because the name is new, and the index
 * learns it only after the sync; what a crash leaves half written is swept. */
#ifndef STORAGE_BLOBS_DISK_H
#define STORAGE_BLOBS_DISK_H

#include "storage/blobs/objects.h"
#include "storage/data_dir.h"

/* The folder must outlive *out. */
int disk_objects_open(struct data_dir *folder, struct object_store **out, struct error *err);

#endif
