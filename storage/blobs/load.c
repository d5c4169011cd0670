#include "storage/blobs/load.h"

#include <string.h>

#include "base/log.h"
#include "base/metrics.h"
#include "storage/blobs/encoded.h"
#include "storage/blobs/guard.h"
#include "storage/parts.h"

/* The index allows two. This only stops a cycle, and leaves room for rows that change meanwhile. */
enum { MOST_DEPTH = 5 };

/* One try at one blob. */
struct blob_loading {
    struct storage *storage;
    struct loaded_blob *blob;
    enum load_check check;
    unsigned depth;   /* How many dependants wait for it. */
    bool base_failed; /* The failure is no fault of the blob's own object. */
};

static int load(struct blob_loading *loading, const struct digest *digest, struct error *err);

/* `digest` is NULL if the checksum is enough. */
static int inspect(struct bytes bytes, size_t size, uint64_t checksum, const struct digest *digest,
                   struct error *err)
{
    struct digest found_digest;
    uint64_t found_checksum;

    if (bytes.size != size)
        return error_set(err, ERROR_DAMAGED, "it has %zu bytes instead of %zu", bytes.size, size);
    if (blob_guarded_checksum(bytes, &found_checksum, err) < 0)
        return -1;
    if (found_checksum != checksum)
        return error_set(err, ERROR_DAMAGED, "its checksum is wrong");
    if (!digest)
        return 0;
    if (blob_guarded_digest(bytes, &found_digest, err) < 0)
        return -1;
    return digest_equal(&found_digest, digest)
               ? 0
               : error_set(err, ERROR_DAMAGED, "its SHA-256 is wrong");
}

static void unmap(struct storage *storage, struct loaded_blob *blob)
{
    if (blob->map.bytes.data)
        storage->objects->ops->unmap(storage->objects, &blob->map);
    blob->map = (struct object_map){0};
}

void loaded_blob_release(struct storage *storage, struct loaded_blob *blob)
{
    unmap(storage, blob);
    buffer_release(&blob->data);
    decoded_release(storage, &blob->decoded);
    blob->bytes = (struct bytes){0};
}

static const struct digest *digest_to_check(const struct blob_loading *loading)
{
    return loading->check == LOAD_THOROUGH ? &loading->blob->row.digest : NULL;
}

static int fetch_stored(const struct blob_loading *loading, bool fresh, struct error *err)
{
    struct object_store *objects = loading->storage->objects;
    struct loaded_blob *blob = loading->blob;
    const struct blob_row *row = &blob->row;

    if (row->key[0] &&
        objects->ops->map(objects, row->key, row->stored_size, fresh, &blob->map, err) < 0)
        return -1;
    blob->bytes = row->key[0] ? blob->map.bytes : (struct bytes){blob->data.data, blob->data.size};
    if (inspect(blob->bytes, row->stored_size, row->stored_checksum,
                row->encoding == CODEC_RAW ? digest_to_check(loading) : NULL, err) == 0)
        return 0;
    loaded_blob_release(loading->storage, blob);
    return -1;
}

static int load_base(struct blob_loading *loading, const struct digest *digest,
                     struct loaded_blob *out, struct error *err)
{
    /* The dependant's own SHA-256 vouches for the base's bytes. */
    struct blob_loading base = {.storage = loading->storage,
                                .blob = out,
                                .check = loading->check == LOAD_QUICK ? LOAD_QUICK : LOAD_FRESH,
                                .depth = loading->depth + 1};

    if (loading->depth == MOST_DEPTH)
        return error_set(err, ERROR_DAMAGED, "its bases have no end");
    if (load(&base, digest, err) == 0)
        return 0;
    if (err->kind == ERROR_NOT_FOUND)
        return error_set(err, ERROR_DAMAGED, "the index does not have its base");
    loading->base_failed = true;
    return -1;
}

static int decode(struct blob_loading *loading, struct error *err)
{
    struct loaded_blob *blob = loading->blob, bases[CODEC_MAX_BASES] = {0};
    struct bytes base_bytes[CODEC_MAX_BASES] = {0};
    struct encoded_header header = {0};
    size_t size = blob->row.size;
    int rc = encoded_read_header(blob->bytes, &header, err);

    for (size_t i = 0; rc == 0 && i < header.base_count; i++) {
        rc = load_base(loading, &header.bases[i], &bases[i], err);
        base_bytes[i] = bases[i].bytes;
    }
    if (rc == 0 && header.kind == CODEC_DIFFERENCE && bases[0].decoded.size == size) {
        blob->decoded = bases[0].decoded;
        bases[0].decoded = (struct decoded){0};
    } else if (rc == 0) {
        rc = decoded_take(loading->storage, size, &blob->decoded, err);
    }
    if (rc == 0)
        rc = encoded_decode(blob->bytes, base_bytes, blob->decoded.data, size, err);
    for (size_t i = 0; i < CODEC_MAX_BASES; i++)
        loaded_blob_release(loading->storage, &bases[i]);
    unmap(loading->storage, blob);
    blob->bytes = (struct bytes){blob->decoded.data, size};
    return rc;
}

static int fetch(struct blob_loading *loading, bool fresh, struct error *err)
{
    struct loaded_blob *blob = loading->blob;
    const struct blob_row *row = &blob->row;

    loading->base_failed = false;
    if (fetch_stored(loading, fresh, err) < 0)
        return -1;
    if (row->encoding == CODEC_RAW)
        return 0;
    if (decode(loading, err) == 0) {
        metrics_add(COUNTER_DECODED_BYTES, row->size);
        if (inspect(blob->bytes, row->size, row->checksum, digest_to_check(loading), err) == 0)
            return 0;
    }
    loaded_blob_release(loading->storage, blob);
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

static int load(struct blob_loading *loading, const struct digest *digest, struct error *err)
{
    char hex[DIGEST_HEX_SIZE], tried[OBJECT_KEY_SIZE];
    struct storage *storage = loading->storage;
    struct loaded_blob *out = loading->blob;
    bool same = false;

    *out = (struct loaded_blob){0};
    /* A first failure may be a bad cached copy, or an object that healing, compression or the
     * collector took away after its row was read. Only the same object failing twice is damage. */
    for (bool again = false; find(storage, digest, out, err) == 0; again = true) {
        same = again && strcmp(tried, out->row.key) == 0;
        if (fetch(loading, loading->check != LOAD_QUICK || again, err) == 0) {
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
    if (loading->base_failed)
        return error_wrap(err, "the base of blob %s", hex);
    note_state(storage, &out->row, true);
    return error_set(err, ERROR_DAMAGED,
                     "blob %s is damaged: %s; uploading the same bytes again heals it", hex,
                     err->message);
}

int blob_load(struct storage *storage, const struct digest *digest, enum load_check check,
              struct loaded_blob *out, struct error *err)
{
    return load(&(struct blob_loading){.storage = storage, .blob = out, .check = check}, digest,
                err);
}

int blob_load_object(struct storage *storage, const struct blob_row *row, struct loaded_blob *out,
                     struct error *err)
{
    const struct blob_loading loading = {.storage = storage, .blob = out};

    *out = (struct loaded_blob){.row = *row};
    if (fetch_stored(&loading, false, err) == 0)
        return 0;
    if (err->kind == ERROR_DAMAGED && fetch_stored(&loading, true, err) == 0)
        return 0;
    if (err->kind == ERROR_DAMAGED)
        note_state(storage, row, true);
    return error_wrap(err, "reading object %s", row->key);
}

static int describe_encoded(void *context, struct error *err)
{
    const struct blob_loading *loading = context;
    struct blob_row *row = &loading->blob->row, base;
    struct bytes object = loading->blob->map.bytes;
    struct encoded_header header;

    if (encoded_read_header(object, &header, err) < 0)
        return -1;
    row->encoding = header.kind;
    row->stored_checksum = checksum_of(object.data, object.size);
    for (size_t i = 0; i < header.base_count; i++) {
        if (index_blob_find(loading->storage->index, &header.bases[i], &base, NULL, err) < 0)
            return -1;
        row->bases[i] = base.seq;
    }
    return 0;
}

int blob_recognise_object(struct storage *storage, struct blob_row *row, struct error *err)
{
    struct loaded_blob blob = {.row = *row};
    struct blob_loading loading = {.storage = storage, .blob = &blob, .check = LOAD_THOROUGH};
    int rc = 0;

    blob.row.encoding = CODEC_RAW;
    blob.row.stored_checksum = row->checksum;
    memset(blob.row.bases, 0, sizeof blob.row.bases);
    /* A blob is stored compressed only if that makes it smaller. */
    if (row->stored_size != row->size) {
        rc = storage->objects->ops->map(storage->objects, row->key, row->stored_size, true,
                                        &blob.map, err);
        if (rc == 0)
            rc = blob_guard(describe_encoded, &loading, err);
        unmap(storage, &blob);
    }
    if (rc == 0)
        rc = fetch(&loading, true, err);
    if (rc == 0)
        *row = blob.row;
    loaded_blob_release(storage, &blob);
    return rc;
}

bool blob_is_unreadable(const struct error *err)
{
    return err->kind == ERROR_NOT_FOUND || err->kind == ERROR_DAMAGED;
}
