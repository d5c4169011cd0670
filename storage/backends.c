#include "storage/backends.h"

#include "storage/blobs/disk.h"
#include "storage/index/sqlite.h"

int backends_open_objects(const struct storage_options *options, struct folder *folder,
                          struct object_store **out, struct error *err)
{
    if (options->blobs_url)
        return error_set(err, ERROR_BAD_REQUEST, "--blobs names no known kind of object store");
    return disk_objects_open(folder, out, err);
}

int backends_open_driver(const struct storage_options *options, struct folder *folder,
                         bool may_create, struct db_driver **out, struct error *err)
{
    if (options->index_url)
        return error_set(err, ERROR_BAD_REQUEST, "--index names no known kind of database");
    return sqlite_driver_open(folder, may_create, out, err);
}

int backends_open_sharing(const struct storage_options *options, struct index *index,
                          const char *owner, struct sharing **out, struct error *err)
{
    (void)options, (void)index, (void)owner, (void)err;
    *out = NULL;
    return 0;
}
