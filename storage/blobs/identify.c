#include "storage/blobs/identify.h"

#include "storage/blobs/reader.h"
#include "storage/index/blobs.h"
#include "storage/parts.h"

/* Finds the digest in a stored blob of the same bytes. Any failure only means that they must be
 * hashed. */
static bool recognise(struct storage *storage, struct bytes bytes, uint64_t checksum,
                      struct digest *digest)
{
    struct blob *blob = NULL;
    struct blob_row row;
    struct error ignored;
    bool equal = false;

    /* Reading an object back from such a back end, as S3 is, would cost more than hashing. */
    if (storage->objects->ops->confirm)
        return false;
    if (index_blob_find_alike(storage->index, bytes.size, checksum, &row, &ignored) < 0 ||
        row.seq == 0 || blob_open(storage, &row.digest, &blob, &ignored) < 0)
        return false;
    if (blob_guarded_equal(bytes, blob_bytes(blob), &equal, &ignored) == 0 && equal)
        *digest = row.digest;
    blob_close(blob);
    return equal;
}

int blob_identify(struct storage *storage, struct bytes bytes, struct digest *digest,
                  uint64_t *checksum, struct error *err)
{
    if (blob_guarded_checksum(bytes, checksum, err) < 0)
        return -1;
    return recognise(storage, bytes, *checksum, digest) ? 0
                                                        : blob_guarded_digest(bytes, digest, err);
}
