#include "storage/copy.h"

#include <string.h>

#include "storage/blobs/load.h"
#include "storage/index/pairing.h"
#include "storage/index/rows.h"
#include "storage/index/transfer.h"
#include "storage/parts.h"
#include "storage/postgres/driver.h"
#include "storage/s3/config.h"
#include "storage/s3/objects.h"
#include "storage/s3/owner_marker.h"
#include "storage/soundness.h"

enum { THREADS = 8 };

struct store_copy {
    struct storage *source;
    struct object_store *target;
    pthread_mutex_t lock; /* Over the rest. */
    int64_t last_seq;
    struct copy_totals totals;
    bool failed;
    struct error failure;
};

static int add_blob(const struct db_row *row, void *list, struct error *err)
{
    struct blob_row *blob = row_list_add(list, sizeof *blob, err);

    if (!blob)
        return -1;
    blobs_read_row(row, blob);
    return 0;
}

/* out->seq is 0 when there is no more to do. */
static int next_blob(struct store_copy *copy, struct blob_row *out, struct error *err)
{
    struct arena arena = {0};
    struct row_list list = {.arena = &arena};
    int rc = 0;

    *out = (struct blob_row){0};
    pthread_mutex_lock(&copy->lock);
    if (!copy->failed)
        rc = rows_load_list(copy->source->index,
                            "SELECT " BLOB_COLUMNS " FROM blobs b WHERE b.seq > $1"
                            " AND b.storage_key IS NOT NULL ORDER BY b.seq LIMIT 1",
                            DB_ARGS(DB_INT(copy->last_seq)), add_blob, &list, err);
    if (rc == 0 && list.count > 0) {
        *out = *(struct blob_row *)list.items;
        copy->last_seq = out->seq;
    }
    pthread_mutex_unlock(&copy->lock);
    arena_release(&arena);
    return rc;
}

static int put_unless_present(struct store_copy *copy, const struct blob_row *row, bool *present,
                              struct error *err)
{
    struct object_store *target = copy->target;
    struct object_write write = {.fd = -1};
    struct loaded_blob blob;
    int rc = 0;

    /* A source that is in the bucket already keeps its very objects, so none is read. */
    *present =
        copy->source->objects->ops->confirm &&
        target->ops->confirm(target, row->key, (struct bytes){.size = row->stored_size}, err) == 0;
    if (*present)
        return 0;
    if (blob_load_object(copy->source, row, &blob, err) < 0)
        return error_wrap(err, "ckptd fsck names the versions to heal or delete first");
    memcpy(write.key, row->key, sizeof write.key);
    write.encoded = row->encoding != CODEC_RAW;
    *present = target->ops->confirm(target, row->key, blob.bytes, err) == 0;
    if (!*present)
        rc = err->kind == ERROR_DAMAGED ? target->ops->put(target, &write, blob.bytes, err) : -1;
    loaded_blob_release(copy->source, &blob);
    return rc;
}

static int copy_blob(struct store_copy *copy, const struct blob_row *row, struct error *err)
{
    bool present;

    if (put_unless_present(copy, row, &present, err) < 0)
        return -1;
    pthread_mutex_lock(&copy->lock);
    copy->totals.present_objects += present;
    copy->totals.copied_objects += !present;
    copy->totals.copied_bytes += present ? 0 : row->stored_size;
    pthread_mutex_unlock(&copy->lock);
    return 0;
}

static void *work(void *context)
{
    struct store_copy *copy = context;
    struct blob_row row;
    struct error err;

    while (next_blob(copy, &row, &err) == 0) {
        if (row.seq == 0)
            return NULL;
        if (copy_blob(copy, &row, &err) < 0)
            break;
    }
    pthread_mutex_lock(&copy->lock);
    copy->failed = true;
    copy->failure = err;
    pthread_mutex_unlock(&copy->lock);
    return NULL;
}

static int copy_objects(struct store_copy *copy, struct error *err)
{
    pthread_t threads[THREADS - 1];
    size_t started = 0;

    pthread_mutex_init(&copy->lock, NULL);
    while (started < THREADS - 1 && pthread_create(&threads[started], NULL, work, copy) == 0)
        started++;
    work(copy);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    pthread_mutex_destroy(&copy->lock);
    if (copy->failed)
        *err = copy->failure;
    return copy->failed ? -1 : 0;
}

int storage_copy(struct storage *source, const char *blobs_url, const char *index_url,
                 struct copy_totals *out, struct error *err)
{
    struct store_copy copy = {.source = source};
    struct db_driver *driver = NULL;
    char store_id[STORE_ID_SIZE];
    struct index *index = NULL;
    struct s3_config config;
    struct arena arena = {0};
    int rc = -1;

    if (soundness_inspect(source, err) < 0 || soundness_require(source, err) < 0 ||
        s3_config_read(blobs_url, &arena, &config, err) < 0 ||
        s3_objects_open(blobs_url, source->folder, 0, &copy.target, err) < 0 ||
        copy.target->ops->ready(copy.target, err) < 0 ||
        postgres_driver_open(index_url, &driver, err) < 0 ||
        index_open(driver, false, &index, err) < 0 ||
        index_migrate(index, MIGRATE_OR_CREATE, store_id, err) < 0 ||
        index_pair(index, config.location, false, err) < 0 ||
        index_transfer_check(source->index, index, err) < 0)
        goto out;
    /* Until the rows are copied, the new index has an id of its own. */
    if (strcmp(store_id, source->store_id) != 0 &&
        s3_mark_owner(blobs_url, source->store_id, store_id, err) < 0)
        goto out;
    if (copy_objects(&copy, err) < 0 ||
        index_transfer(source->index, index, config.location, err) < 0)
        goto out;
    *out = copy.totals;
    rc = 0;
out:
    index_close(index);
    if (copy.target)
        copy.target->ops->free(copy.target);
    arena_release(&arena);
    return rc;
}
