#include "storage/storage.h"

#include <assert.h>

#include "base/checked.h"
#include "base/log.h"
#include "base/mem.h"
#include "storage/backends.h"
#include "storage/blobs/cache.h"
#include "storage/blobs/pipeline.h"
#include "storage/index/blobs.h"
#include "storage/index/garbage.h"
#include "storage/index/write_count.h"
#include "storage/parts.h"
#include "storage/reads.h"
#include "storage/soundness.h"

/* Ends the listing at the first object. */
static int note_object(const struct listed_object *object, void *found, struct error *err)
{
    struct digest digest;

    if (!object_key_parse(object->key, NULL, &digest))
        return 0;
    *(bool *)found = true;
    return error_set(err, ERROR_CONFLICT, "there are blobs");
}

/* A new index is made only where nothing shows that there ever was one. */
static int choose_mode(struct storage *storage, const struct storage_options *options,
                       enum migrate_mode *out, struct error *err)
{
    bool used = options->repair || (!options->index_url && storage->folder->format != 0);

    if (storage->read_only) {
        *out = MIGRATE_NEVER;
        return 0;
    }
    if (!used && storage->objects->ops->list(storage->objects, note_object, &used, err) < 0 &&
        !used)
        return -1;
    *out = used ? MIGRATE_EXISTING : MIGRATE_OR_CREATE;
    return 0;
}

static int open_index(struct storage *storage, const struct storage_options *options,
                      struct error *err)
{
    enum migrate_mode mode = MIGRATE_NEVER;
    struct db_driver *driver = NULL;

    if (choose_mode(storage, options, &mode, err) < 0 ||
        backends_open_driver(options, storage->folder, mode == MIGRATE_OR_CREATE, &driver, err) < 0)
        return -1;
    if (index_open(driver, storage->read_only, &storage->index, err) < 0 ||
        index_migrate(storage->index, mode, storage->store_id, err) < 0)
        return -1;
    return backends_open_cluster(options, storage->index, storage->owner, &storage->cluster, err);
}

static int prepare_writing(struct storage *storage, const struct storage_options *options,
                           struct error *err)
{
    if (!options->index_url && data_dir_stamp(storage->folder, err) < 0)
        return -1;
    /* A killed process may have left transactions that are not yet durable. The barrier syncs
     * them. */
    if (storage_takes_writes(storage) &&
        (index_end_dead_uploads(storage->index, storage->owner, !storage->cluster, err) < 0 ||
         index_barrier(storage->index, err) < 0 || index_adopt_count(storage->index, err) < 0)) {
        if (err->kind != ERROR_NO_SPACE)
            return -1;
        log_message(LOG_WARN, "starting on a full disk: %s", err->message);
    }
    /* Tried again before every write that needs it. */
    (void)data_dir_refill_reserve(storage->folder, err);
    if (pipeline_new(storage, &storage->pipeline, err) < 0)
        return -1;
    soundness_witness(storage);
    /* An index that is not sound is logged, and still served. */
    (void)soundness_require(storage, err);
    return 0;
}

static int assemble(struct storage *storage, const struct storage_options *options,
                    struct error *err)
{
    uint8_t owner[OWNER_SIZE / 2];

    if (random_fill(owner, sizeof owner, err) < 0 || reads_new(&storage->reads, err) < 0)
        return -1;
    hex_encode(owner, sizeof owner, storage->owner);
    if (data_dir_open(options->data_dir, options->read_only, &storage->folder, err) < 0 ||
        backends_open_objects(options, storage->folder, &storage->objects, err) < 0 ||
        open_index(storage, options, err) < 0 || blob_cache_new(storage, &storage->cache, err) < 0)
        return -1;
    if (soundness_compare(storage, err) < 0)
        return -1;
    return storage->read_only || options->repair ? 0 : prepare_writing(storage, options, err);
}

int storage_open(const struct storage_options *options, struct storage **out, struct error *err)
{
    struct storage *storage = mem_alloc(1, sizeof *storage, err);

    if (!storage)
        return -1;
    storage->budget = options->budget;
    storage->max_bytes = options->max_bytes;
    storage->read_only = options->read_only;
    pthread_mutex_init(&storage->leases_lock, NULL);
    pthread_mutex_init(&storage->recoded_lock, NULL);
    pthread_mutex_init(&storage->witness_lock, NULL);
    if (assemble(storage, options, err) < 0) {
        storage_close(storage);
        return error_wrap(err, "the store in %s", options->data_dir);
    }
    *out = storage;
    return 0;
}

void storage_close(struct storage *storage)
{
    if (!storage)
        return;
    assert(LIST_EMPTY(&storage->leases));
    if (storage->pipeline)
        soundness_witness(storage);
    pipeline_free(storage->pipeline);
    blob_cache_free(storage->cache);
    if (storage->cluster)
        storage->cluster->free(storage->cluster);
    index_close(storage->index);
    if (storage->objects)
        storage->objects->ops->free(storage->objects);
    data_dir_close(storage->folder);
    pthread_mutex_destroy(&storage->leases_lock);
    pthread_mutex_destroy(&storage->recoded_lock);
    pthread_mutex_destroy(&storage->witness_lock);
    free(storage->reads);
    free(storage);
}

struct index *storage_index(struct storage *storage)
{
    return storage->index;
}

const char *storage_owner(const struct storage *storage)
{
    return storage->owner;
}

int storage_ready(struct storage *storage, struct error *err)
{
    struct blob_totals totals;

    if (index_blob_totals(storage->index, &totals, err) < 0 ||
        (storage->cluster && storage->cluster->ready(storage->cluster, err) < 0))
        return -1;
    return storage->objects->ops->ready(storage->objects, err);
}

bool storage_takes_writes(const struct storage *storage)
{
    return !storage->cluster || storage->cluster->takes_writes(storage->cluster);
}

int storage_confirm(struct storage *storage, struct error *err)
{
    return storage->cluster ? index_barrier(storage->index, err) : 0;
}

int storage_space(struct storage *storage, struct storage_space *out, struct error *err)
{
    struct blob_totals totals;
    uint64_t cap = storage->max_bytes, free_bytes = 0;

    if (index_blob_totals(storage->index, &totals, err) < 0 ||
        storage->objects->ops->free_bytes(storage->objects, &free_bytes, err) < 0)
        return -1;
    if (cap > 0)
        free_bytes = min_u64(free_bytes, cap - min_u64(cap, totals.stored_bytes));
    *out = (struct storage_space){.stored_bytes = totals.stored_bytes,
                                  .saved_by_planes = totals.saved_bytes[CODEC_PLANES],
                                  .saved_by_differences = totals.saved_bytes[CODEC_DIFFERENCE],
                                  .saved_by_casts = totals.saved_bytes[CODEC_CAST],
                                  .blob_count = totals.blob_count,
                                  .free_bytes = free_bytes,
                                  .max_bytes = cap};
    return 0;
}
