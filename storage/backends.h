/* The one place that chooses back ends from the options. */
#ifndef STORAGE_BACKENDS_H
#define STORAGE_BACKENDS_H

#include "storage/blobs/objects.h"
#include "storage/cluster.h"
#include "storage/data_dir.h"
#include "storage/index/driver.h"
#include "storage/storage.h"

int backends_open_objects(const struct storage_options *options, struct data_dir *folder,
                          struct object_store **out, struct error *err);
int backends_open_driver(const struct storage_options *options, struct data_dir *folder,
                         bool may_create, struct db_driver **out, struct error *err);
/* Called once the schema is there; refuses an index that belongs with other objects.
 * *out is NULL if no other process can use the index, or if this one only reads. */
int backends_open_cluster(const struct storage_options *options, struct index *index,
                          const char *owner, struct cluster **out, struct error *err);

#endif
