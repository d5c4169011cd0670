#include "storage/blobs/load.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/metrics.h"
#include "storage/blobs/reader.h"
#include "storage/parts.h"

struct inspection {
    const struct loaded_blob *blob;
    enum load_check check;
};

static int inspect(void *context, struct error *err)
{
    const struct inspection *inspection = context;
    const struct blob_row *row = &inspection->blob->row;
    struct bytes bytes = inspection->blob->bytes;
    struct digest digest;

    if (bytes.size != row->size)
        return error_set(err, ERROR_DAMAGED, "it has %zu bytes instead of %zu", bytes.size,
                         row->size);
    if (checksum_of(bytes.data, bytes.size) != row->checksum)
        return error_set(err, ERROR_DAMAGED, "its checksum is wrong");
    if (inspection->check == LOAD_QUICK)
        return 0;
    digest = digest_of(bytes.data, bytes.size);
    return digest_equal(&digest, &row->digest)
               ? 0
               : error_set(err, ERROR_DAMAGED, "its SHA-256 is wrong");
}

void loaded_blob_release(struct storage *storage, struct loaded_blob *blob)
{
    if (blob->map.bytes.data)
        storage->objects->ops->unmap(storage->objects, &blob->map);
    buffer_release(&blob->data);
    blob->map = (struct object_map){0};
    blob->bytes = (struct bytes){0};
}

static int fetch(struct storage *storage, struct loaded_blob *blob, enum load_check check,
                 bool fresh, struct error *err)
{
    struct object_store *objects = storage->objects;
    const struct blob_row *row = &blob->row;

    if (row->encoding != 0)
        return error_set(err, ERROR_DAMAGED, "it has the unknown encoding %" PRId64, row->encoding);
    if (row->key[0] && objects->ops->map(objects, row->key, row->size, fresh, &blob->map, err) < 0)
        return -1;
    blob->bytes = row->key[0] ? blob->map.bytes : (struct bytes){blob->data.data, blob->data.size};
    if (blob_guard(inspect, &(struct inspection){blob, check}, err) == 0)
        return 0;
    loaded_blob_release(storage, blob);
    return -1;
}

static int find(struct storage *storage, const struct digest *digest, struct loaded_blob *blob,
                struct error *err)
{
    if (index_blob_find(storage->index, digest, &blob->row, &blob->data, err) < 0)
        return -1;
    if (blob->row.seq == 0)
        return error_set(err, ERROR_NOT_FOUND, "the index does not have it");
    if (!digest_equal(digest, &blob->row.digest))
        return error_set(err, ERROR_DAMAGED, "the index gives another blob for it");
    return 0;
}

/* Marks the blob as damaged or sound in the index. A failure to do so is harmless, since every load
 * checks the bytes anyway. Only a serving store does it: a repair must not rewrite a bad page. */
static void note_state(struct storage *storage, const struct blob_row *row, bool damaged)
{
    struct error err;

    if (row->seq == 0 || row->damaged == damaged || !storage->pipeline)
        return;
    if (damaged)
        metrics_add(COUNTER_BLOBS_DAMAGED, 1);
    if (index_blob_mark(storage->index, row, damaged, &err) < 0)
        log_message(LOG_WARN, "recording the state of a blob: %s", err.message);
}

int blob_load(struct storage *storage, const struct digest *digest, enum load_check check,
              struct loaded_blob *out, struct error *err)
{
    char hex[DIGEST_HEX_SIZE], tried[OBJECT_KEY_SIZE];
    bool fresh = check == LOAD_THOROUGH, same = false;

    *out = (struct loaded_blob){0};
    /* A first failure may be a bad cached copy, or an object that healing or the collector took
     * away after its row was read. Only the same object failing twice is damage. */
    for (bool again = false; find(storage, digest, out, err) == 0; again = true) {
        same = again && strcmp(tried, out->row.key) == 0;
        if (fetch(storage, out, check, fresh || again, err) == 0) {
            note_state(storage, &out->row, false);
            return 0;
        }
        if (err->kind != ERROR_DAMAGED || same)
            break;
        memcpy(tried, out->row.key, sizeof tried);
    }
    loaded_blob_release(storage, out);
    digest_to_hex(digest, hex);
    if (err->kind != ERROR_DAMAGED || !same)
        return error_wrap(err, "reading blob %s", hex);
    note_state(storage, &out->row, true);
    return error_set(err, ERROR_DAMAGED,
                     "blob %s is damaged: %s; uploading the same bytes again heals it", hex,
                     err->message);
}

int blob_load_object(struct storage *storage, const struct blob_row *row, struct loaded_blob *out,
                     struct error *err)
{
    *out = (struct loaded_blob){.row = *row};
    if (fetch(storage, out, LOAD_QUICK, false, err) == 0)
        return 0;
    if (err->kind == ERROR_DAMAGED && fetch(storage, out, LOAD_QUICK, true, err) == 0)
        return 0;
    if (err->kind == ERROR_DAMAGED)
        note_state(storage, row, true);
    return error_wrap(err, "reading object %s", row->key);
}
