#include "storage/backends.h"

#include "storage/blobs/disk.h"
#include "storage/index/pairing.h"
#include "storage/index/sqlite.h"
#include "storage/postgres/driver.h"
#include "storage/postgres/heartbeat.h"
#include "storage/s3/config.h"
#include "storage/s3/objects.h"

int backends_open_objects(const struct storage_options *options, struct data_dir *folder,
                          struct object_store **out, struct error *err)
{
    if (options->blobs_url)
        return s3_objects_open(options->blobs_url, folder, options->cache_bytes, out, err);
    if (options->index_url)
        return error_set(err, ERROR_BAD_REQUEST,
                         "--index needs --blobs: other replicas could not read this one's folder");
    return disk_objects_open(folder, out, err);
}

int backends_open_driver(const struct storage_options *options, struct data_dir *folder,
                         bool may_create, struct db_driver **out, struct error *err)
{
    if (options->index_url)
        return postgres_driver_open(options->index_url, out, err);
    return sqlite_driver_open(folder, may_create, options->read_only || options->repair, out, err);
}

static int pair(const struct storage_options *options, struct index *index, struct error *err)
{
    struct s3_config config = {.location = ""};
    struct arena arena = {0};
    int rc = options->blobs_url ? s3_config_read(options->blobs_url, &arena, &config, err) : 0;

    if (rc == 0)
        rc = index_pair(index, config.location, !options->read_only, err);
    arena_release(&arena);
    return rc;
}

int backends_open_cluster(const struct storage_options *options, struct index *index,
                          const char *owner, struct cluster **out, struct error *err)
{
    *out = NULL;
    if (pair(options, index, err) < 0)
        return -1;
    return options->index_url && !options->read_only && !options->repair
               ? heartbeat_start(index, owner, out, err)
               : 0;
}
