#include "storage/blobs/recode.h"

#include <string.h>

#include "base/clock.h"
#include "storage/blobs/cache.h"
#include "storage/blobs/encoded.h"
#include "storage/blobs/guard.h"
#include "storage/index/bases.h"
#include "storage/parts.h"

enum { SHELF_LASTS_MS = 1000 };

struct recoded_digest {
    const struct digest *digest;
    LIST_ENTRY(recoded_digest) link;
};

static void enter(struct storage *storage, struct recoded_digest *entry)
{
    pthread_mutex_lock(&storage->recoded_lock);
    LIST_INSERT_HEAD(&storage->recoded, entry, link);
    pthread_mutex_unlock(&storage->recoded_lock);
}

static void leave(struct storage *storage, struct recoded_digest *entry)
{
    pthread_mutex_lock(&storage->recoded_lock);
    LIST_REMOVE(entry, link);
    pthread_mutex_unlock(&storage->recoded_lock);
}

bool blob_is_being_recoded(struct storage *storage, const struct digest *digest)
{
    const struct recoded_digest *entry;

    pthread_mutex_lock(&storage->recoded_lock);
    entry = LIST_FIRST(&storage->recoded);
    while (entry && !digest_equal(entry->digest, digest))
        entry = LIST_NEXT(entry, link);
    pthread_mutex_unlock(&storage->recoded_lock);
    return entry != NULL;
}

static int require_equal(struct bytes expected, struct bytes found, struct error *err)
{
    bool equal = false;

    if (blob_guarded_equal(expected, found, &equal, err) < 0)
        return -1;
    if (equal)
        return 0;
    return error_set(err, ERROR_IO, "a blob's new object does not give its bytes back");
}

static int check_decoding(struct storage *storage, const struct recoding *recoding,
                          struct error *err)
{
    struct bytes plain = recoding->blob->bytes, bases[CODEC_MAX_BASES] = {0};
    struct decoded decoded = {0};
    int rc = -1;

    for (size_t i = 0; i < recoding->base_count; i++)
        bases[i] = recoding->bases[i].bytes;
    if (decoded_take(storage, plain.size, &decoded, err) == 0 &&
        encoded_decode(recoding->object, bases, decoded.data, plain.size, err) == 0)
        rc = require_equal(plain, (struct bytes){decoded.data, plain.size}, err);
    decoded_release(storage, &decoded);
    return rc;
}

static int read_back(struct object_store *objects, const char *key, struct bytes expected,
                     struct error *err)
{
    struct object_map map = {0};
    int rc;

    if (objects->ops->confirm)
        return objects->ops->confirm(objects, key, expected, err);
    if (objects->ops->map(objects, key, expected.size, true, &map, err) < 0)
        return -1;
    rc = require_equal(expected, map.bytes, err);
    objects->ops->unmap(objects, &map);
    return rc;
}

static int write_durably(struct storage *storage, struct object_write *write, struct bytes object,
                         struct error *err)
{
    struct object_store *objects = storage->objects;
    int64_t began = clock_now_ms();

    if (objects->ops->put(objects, write, object, err) < 0 ||
        (objects->ops->sync && objects->ops->sync(objects, write, err) < 0) ||
        read_back(objects, write->key, object, err) < 0)
        return -1;
    if (storage->cluster && clock_now_ms() - began > CLUSTER_WRITE_LIMIT_MS)
        return error_set(err, ERROR_UNAVAILABLE, "storing a blob took too long");
    return 0;
}

static struct blob_row describe(const struct recoding *recoding, const char *key)
{
    const struct blob_row *old = &recoding->blob->row;
    struct bytes object = recoding->object;
    struct blob_row row = {.size = old->size,
                           .checksum = old->checksum,
                           .stored_size = object.size,
                           .encoding = recoding->encoding};

    if (row.encoding != CODEC_RAW)
        row.stored_checksum = checksum_of(object.data, object.size);
    for (size_t i = 0; i < recoding->base_count; i++)
        row.bases[i] = recoding->bases[i].row.seq;
    memcpy(row.key, key, sizeof row.key);
    return row;
}

static int replace(struct storage *storage, const struct recoding *recoding, bool *done,
                   struct error *err)
{
    struct object_write write = {.encoded = recoding->encoding != CODEC_RAW, .fd = -1};
    const struct blob_row *old = &recoding->blob->row;
    struct error ignored;
    bool unsure = false; /* The index may name the object even though the call failed. */
    int rc;

    if (object_key_new((unsigned)(clock_steady_ms() / SHELF_LASTS_MS), &old->digest,
                       storage->store_id, write.key, err) < 0)
        return -1;
    rc = write_durably(storage, &write, recoding->object, err);
    if (rc == 0) {
        struct blob_row row = describe(recoding, write.key);

        rc = index_blob_recode(storage->index, old, &row, recoding->settled_at, done, err);
        unsure = rc < 0 && err->kind != ERROR_NO_SPACE;
    }
    if (*done)
        blob_cache_forget(storage->cache, &old->digest);
    else if (unsure || storage->objects->ops->remove(storage->objects, write.key, &ignored) < 0)
        storage->has_orphans = true;
    return rc;
}

int blob_recode(struct storage *storage, const struct recoding *recoding, bool *done,
                struct error *err)
{
    struct recoded_digest entry = {.digest = &recoding->blob->row.digest};
    int rc;

    *done = false;
    if (recoding->encoding != CODEC_RAW && check_decoding(storage, recoding, err) < 0)
        return -1;
    enter(storage, &entry);
    rc = replace(storage, recoding, done, err);
    leave(storage, &entry);
    return rc;
}
