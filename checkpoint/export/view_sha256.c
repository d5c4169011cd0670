/* The SHA-256 of a view, which the index keeps once it is known. */
#include "base/keyed_lock.h"
#include "base/log.h"
#include "checkpoint/export/view_parts.h"
#include "storage/index/view_digests.h"

static void hash_block(void *context, struct bytes block)
{
    hasher_add(context, block.data, block.size);
}

static int compute_sha256(struct view *view, struct digest *out, struct error *err)
{
    struct hasher hasher;

    hasher_init(&hasher);
    if (byte_reader_scan(view->reader, 0, view->source->size, hash_block, &hasher, err) < 0)
        return -1;
    *out = hasher_finish(&hasher);
    return 0;
}

static int find_or_compute_sha256(struct view *view, struct digest *out, struct error *err)
{
    struct index *index = view->inputs.store->index;
    int64_t version = view->inputs.version->row.seq;
    struct error unkept;
    bool found = false;

    if (index_view_digest_find(index, version, view->info.etag, out, &found, err) < 0)
        return -1;
    if (found)
        return 0;
    if (compute_sha256(view, out, err) < 0)
        return -1;
    /* Reading must work on a full disk. */
    if (index_view_digest_put(index, version, view->info.etag, out, &unkept) < 0)
        log_message(LOG_WARN, "a view's digest was not kept: %s", unkept.message);
    return 0;
}

int view_sha256(struct view *view, struct digest *out, struct error *err)
{
    struct keyed_lock *lock = view->inputs.store->view_digests;
    struct keyed_hold hold;
    int rc;

    if (!view->info.etag[0])
        return error_set(err, ERROR_BAD_REQUEST,
                         "an encrypted reply differs on every request, so it has no digest");
    /* The digest of a small plaintext would give it away, so it never reaches the disk. */
    if (view->inputs.request.key.size)
        return compute_sha256(view, out, err);
    /* The pods of a job ask together. */
    keyed_lock_acquire(lock, view->info.etag, sizeof view->info.etag, &hold);
    rc = find_or_compute_sha256(view, out, err);
    keyed_lock_release(lock, &hold);
    return rc;
}
