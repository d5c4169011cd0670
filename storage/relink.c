#include "storage/relink.h"

#include <string.h>

#include "base/mem.h"
#include "storage/blobs/load.h"
#include "storage/index/bases.h"
#include "storage/parts.h"

/* An object of a known blob that the index does not name. */
struct stray {
    struct digest digest;
    char key[OBJECT_KEY_SIZE];
    size_t size;
    bool settled;
};

struct strays {
    struct storage *storage;
    struct stray *items;
    size_t count, capacity;
};

static int add_if_stray(const struct listed_object *object, void *context, struct error *err)
{
    struct strays *strays = context;
    struct stray stray = {.size = object->size};
    struct blob_row row;

    if (!object_key_parse(object->key, strays->storage->store_id, &stray.digest))
        return 0;
    if (index_blob_find(strays->storage->index, &stray.digest, &row, NULL, err) < 0)
        return -1;
    if (!row.key[0] || strcmp(row.key, object->key) == 0 || object->size > row.size)
        return 0;
    if (mem_reserve(&strays->items, &strays->capacity, strays->count + 1, sizeof stray, err) < 0)
        return -1;
    memcpy(stray.key, object->key, sizeof stray.key);
    strays->items[strays->count++] = stray;
    return 0;
}

static int try_stray(struct storage *storage, struct stray *stray, bool *moved, struct error *err)
{
    struct blob_row old, found;
    struct loaded_blob blob;

    *moved = false;
    stray->settled = blob_load(storage, &stray->digest, LOAD_FRESH, &blob, err) == 0;
    loaded_blob_release(storage, &blob);
    if (stray->settled)
        return 0;
    if (!blob_is_unreadable(err) ||
        index_blob_find(storage->index, &stray->digest, &old, NULL, err) < 0)
        return -1;
    found = old;
    found.stored_size = stray->size;
    memcpy(found.key, stray->key, sizeof found.key);
    if (old.seq == 0 || blob_recognise_object(storage, &found, err) < 0)
        return old.seq == 0 || blob_is_unreadable(err) ? 0 : -1;
    if (index_blob_recode(storage->index, &old, &found, RECODE_REGARDLESS, moved, err) < 0)
        return -1;
    stray->settled = *moved;
    return 0;
}

int relink_blobs(struct storage *storage, uint64_t *count, struct error *err)
{
    struct strays strays = {.storage = storage};
    int rc = storage->objects->ops->list(storage->objects, add_if_stray, &strays, err);
    bool moved = false;

    *count = 0;
    /* A dependant can be recognised only once its base has been found. */
    for (uint64_t before = UINT64_MAX; rc == 0 && before != *count;) {
        before = *count;
        for (size_t i = 0; rc == 0 && i < strays.count; i++) {
            if (strays.items[i].settled)
                continue;
            rc = try_stray(storage, &strays.items[i], &moved, err);
            *count += moved;
        }
    }
    mem_free(strays.items);
    return rc;
}
