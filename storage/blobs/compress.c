#include "storage/blobs/compress.h"

#include "base/checked.h"
#include "base/metrics.h"
#include "storage/blobs/encoded.h"
#include "storage/blobs/recode.h"
#include "storage/index/bases.h"
#include "storage/parts.h"

enum {
    LEAST_GAIN = 32,         /* An encoding must save this part of what the next simpler takes. */
    SAMPLE_SIZE = 256 << 10, /* From which the size in planes is estimated. */
    MOST_DEPENDANTS = 31,    /* It bounds how many versions one damaged base can reach. */
};

struct attempt {
    struct storage *storage;
    const struct blob_hint *hint;
    int64_t settled_at;
    struct loaded_blob blob;
    struct buffer object;
    bool done;
};

static size_t with_gain(size_t size)
{
    return size - size / LEAST_GAIN;
}

/* Stores the blob in that encoding if it then takes `most` bytes or fewer. A base that is sound
 * only in some cache must not get a dependant, so each is read afresh. */
static int try_encoding(struct attempt *attempt, const struct encoded_header *header, size_t most,
                        struct error *err)
{
    size_t size = attempt->blob.bytes.size, base_size = 0;
    size_t wanted = header->kind == CODEC_CAST ? 2 * size : size * header->base_count;
    struct loaded_blob bases[CODEC_MAX_BASES] = {0};
    struct bytes base_bytes[CODEC_MAX_BASES] = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < header->base_count; i++) {
        rc = blob_load(attempt->storage, &header->bases[i], LOAD_FRESH, &bases[i], err);
        base_bytes[i] = bases[i].bytes;
        base_size += bases[i].bytes.size;
    }
    if (rc < 0 && blob_is_unreadable(err))
        rc = 0;
    if (rc == 0 && base_size == wanted) {
        rc = encoded_make(header, attempt->hint->dtype, attempt->blob.bytes, base_bytes,
                          &attempt->object, err);
        struct recoding recoding = {.blob = &attempt->blob,
                                    .encoding = header->kind,
                                    .object = {attempt->object.data, attempt->object.size},
                                    .bases = bases,
                                    .base_count = header->base_count,
                                    .settled_at = attempt->settled_at};

        if (rc == 0 && attempt->object.size <= most)
            rc = blob_recode(attempt->storage, &recoding, &attempt->done, err);
    }
    for (size_t i = 0; i < CODEC_MAX_BASES; i++)
        loaded_blob_release(attempt->storage, &bases[i]);
    return rc;
}

static int try_cast(struct attempt *attempt, struct error *err)
{
    const struct blob_hint *hint = attempt->hint;
    struct encoded_header header = {
        CODEC_CAST, hint->master_count, {hint->masters[0], hint->masters[1]}};

    /* One that is not rounded from its master throughout does better as a difference. */
    return try_encoding(attempt, &header, attempt->blob.bytes.size / LEAST_GAIN, err);
}

static int estimate_planes(struct attempt *attempt, size_t *out, struct error *err)
{
    struct bytes plain = attempt->blob.bytes;
    struct bytes sample = {plain.data, min_u64(plain.size, SAMPLE_SIZE)};

    if (encoded_make(&(struct encoded_header){.kind = CODEC_PLANES}, attempt->hint->dtype, sample,
                     (struct bytes[CODEC_MAX_BASES]){0}, &attempt->object, err) < 0)
        return -1;
    *out = min_u64(attempt->object.size * plain.size / sample.size, plain.size);
    return 0;
}

/* Differences grow as training moves away from their base. Once the next one would raise the
 * family's mean size, it is cheaper in the long run to begin a new family with this blob. */
static int try_difference(struct attempt *attempt, struct error *err)
{
    struct blob_family family;
    size_t planes = 0, mean;

    if (index_family_of(attempt->storage->index, &attempt->hint->twin, &family, err) < 0)
        return -1;
    if (family.base.seq == 0 || family.base.seq == attempt->blob.row.seq ||
        family.base.size != attempt->blob.row.size || family.dependants >= MOST_DEPENDANTS)
        return 0;
    if (estimate_planes(attempt, &planes, err) < 0)
        return -1;
    mean = (family.base.stored_size + family.dependant_stored_bytes) / (1 + family.dependants);
    return try_encoding(attempt,
                        &(struct encoded_header){CODEC_DIFFERENCE, 1, {family.base.digest}},
                        with_gain(min_u64(planes, mean)), err);
}

static int try_planes(struct attempt *attempt, struct error *err)
{
    size_t most = with_gain(attempt->blob.bytes.size);

    if (try_encoding(attempt, &(struct encoded_header){.kind = CODEC_PLANES}, most, err) < 0)
        return -1;
    return attempt->object.size <= most ? 0
                                        : index_blob_mark_incompressible(
                                              attempt->storage->index, attempt->blob.row.seq, err);
}

int blob_compress(struct storage *storage, const struct blob_hint *hint, int64_t settled_at,
                  int64_t *freed_bytes, struct error *err)
{
    struct attempt attempt = {.storage = storage, .hint = hint, .settled_at = settled_at};
    const struct blob_row *row = &attempt.blob.row;
    int rc = 0;

    if (blob_load(storage, &hint->digest, LOAD_QUICK, &attempt.blob, err) < 0)
        return blob_is_unreadable(err) ? 0 : -1;
    if (row->encoding == CODEC_RAW && row->key[0]) {
        if (hint->master_count > 0)
            rc = try_cast(&attempt, err);
        if (rc == 0 && !attempt.done && hint->has_twin)
            rc = try_difference(&attempt, err);
        if (rc == 0 && !attempt.done)
            rc = try_planes(&attempt, err);
    }
    if (attempt.done) {
        *freed_bytes += (int64_t)(row->size - attempt.object.size);
        metrics_add(COUNTER_COMPRESSED_BYTES, row->size);
    }
    buffer_release(&attempt.object);
    loaded_blob_release(storage, &attempt.blob);
    return rc;
}

int blob_expand(struct storage *storage, const struct digest *digest, int64_t *freed_bytes,
                struct error *err)
{
    struct loaded_blob blob;
    bool done = false;
    int rc = 0;

    if (blob_load(storage, digest, LOAD_THOROUGH, &blob, err) < 0)
        return blob_is_unreadable(err) ? 0 : -1;
    if (blob.row.encoding != CODEC_RAW)
        rc = blob_recode(storage, &(struct recoding){.blob = &blob, .object = blob.bytes}, &done,
                         err);
    if (done)
        *freed_bytes -= (int64_t)(blob.row.size - blob.row.stored_size);
    loaded_blob_release(storage, &blob);
    return rc;
}
