/* The command that moves a single-machine store up to S3 and PostgreSQL. */
#include <inttypes.h>

#include "checkpoint/store_open.h"
#include "server/commands.h"
#include "storage/copy.h"

/* A store whose blobs are in the bucket already refuses to open without it, and moves its index. */
static int open_source(const struct store_options *target, struct store **out, struct error *err)
{
    struct store_options options = {.data_dir = target->data_dir, .read_only = true};

    if (store_open(&options, out, err) == 0)
        return 0;
    if (err->kind != ERROR_CONFLICT)
        return -1;
    options.blobs_url = target->blobs_url;
    return store_open(&options, out, err);
}

int command_copy(const struct settings *settings, struct error *err)
{
    const struct store_options *target = &settings->store;
    struct copy_totals totals;
    struct store *source = NULL;
    int rc;

    if (!target->blobs_url || !target->index_url)
        return error_set(err, ERROR_BAD_REQUEST,
                         "say where the store in --data goes, with both --blobs and --index");
    if (open_source(target, &source, err) < 0)
        return -1;
    rc = storage_copy(source->storage, target->blobs_url, target->index_url, &totals, err);
    store_close(source);
    if (rc < 0)
        return -1;
    printf("copied the index and %" PRIu64 " objects of %" PRIu64 " bytes; %" PRIu64
           " were there already\nreading the copy back\n",
           totals.copied_objects, totals.copied_bytes, totals.present_objects);
    return command_fsck(settings, err);
}
