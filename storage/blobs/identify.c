#include "storage/blobs/identify.h"

#include <string.h>

#include "storage/blobs/reader.h"
#include "storage/index/blobs.h"
#include "storage/parts.h"

struct identity {
    struct bytes bytes, candidate;
    struct digest digest;
    uint64_t checksum;
    bool equal;
};

static int take_checksum(void *context, struct error *err)
{
    struct identity *identity = context;

    (void)err;
    identity->checksum = checksum_of(identity->bytes.data, identity->bytes.size);
    return 0;
}

static int take_digest(void *context, struct error *err)
{
    struct identity *identity = context;

    (void)err;
    identity->digest = digest_of(identity->bytes.data, identity->bytes.size);
    return 0;
}

static int compare(void *context, struct error *err)
{
    struct identity *identity = context;
    struct bytes bytes = identity->bytes, candidate = identity->candidate;

    (void)err;
    identity->equal =
        bytes.size == candidate.size && !memcmp(bytes.data, candidate.data, bytes.size);
    return 0;
}

/* Any failure only means that the bytes must be hashed. */
static bool recognise(struct storage *storage, struct identity *identity)
{
    struct blob *blob = NULL;
    struct blob_row row;
    struct error ignored;

    /* Reading an object back from such a back end, as S3 is, would cost more than hashing. */
    if (storage->objects->ops->confirm)
        return false;
    if (index_blob_find_alike(storage->index, identity->bytes.size, identity->checksum, &row,
                              &ignored) < 0 ||
        row.seq == 0 || blob_open(storage, &row.digest, &blob, &ignored) < 0)
        return false;
    identity->candidate = blob_bytes(blob);
    identity->digest = row.digest;
    (void)blob_guard(compare, identity, &ignored);
    blob_close(blob);
    return identity->equal;
}

int blob_identify(struct storage *storage, struct bytes bytes, struct digest *digest,
                  uint64_t *checksum, struct error *err)
{
    struct identity identity = {.bytes = bytes};

    if (blob_guard(take_checksum, &identity, err) < 0)
        return -1;
    if (!recognise(storage, &identity) && blob_guard(take_digest, &identity, err) < 0)
        return -1;
    *digest = identity.digest;
    *checksum = identity.checksum;
    return 0;
}
