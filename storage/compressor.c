#include "storage/compressor.h"

#include "base/checked.h"
#include "base/pool.h"
#include "storage/blobs/writer.h"
#include "storage/collector.h"
#include "storage/parts.h"
#include "storage/soundness.h"

enum {
    MOST_PER_BATCH = 256,
    FREE_SPACE_DIVISOR = 8, /* A batch's new objects take at most this part of the free space. */
    MOST_THREADS = 8,
};

/* Either `hints` to compress, or `digests` to expand. */
struct batch {
    const struct compressor *compressor;
    const struct blob_hint *hints;
    const struct digest *digests;
    atomic_size_t next;
    size_t end;
    atomic_bool failed;
    struct error failure; /* Of the thread that set `failed`. */
};

struct batch_worker {
    struct pool_job job;
    struct batch *batch;
};

static int work_on(const struct batch *batch, size_t i, struct error *err)
{
    const struct compressor *compressor = batch->compressor;
    int64_t freed_bytes = 0;
    int rc;

    if (*compressor->stop)
        return error_set(err, ERROR_UNAVAILABLE, "the server is shutting down");
    if (batch->hints)
        rc = blob_compress(compressor->storage, &batch->hints[i], compressor->settled_at,
                           &freed_bytes, err);
    else
        rc = blob_expand(compressor->storage, &batch->digests[i], &freed_bytes, err);
    *compressor->freed_bytes += freed_bytes;
    return rc;
}

static void work(struct pool_job *job)
{
    struct batch *batch = ((struct batch_worker *)job)->batch;
    struct error err;

    pool_lower_priority();
    for (size_t i = batch->next++; i < batch->end && !batch->failed; i = batch->next++) {
        if (work_on(batch, i, &err) < 0 && !atomic_exchange(&batch->failed, true))
            batch->failure = err;
    }
}

static int run_batch(struct batch *batch, struct error *err)
{
    const struct compressor *compressor = batch->compressor;
    /* Readers keep the other cores, and most transfers of a back end that is slow to answer. */
    size_t threads = max_u64(pool_cpu_count() / 2, compressor->storage->objects->transfers / 4);
    struct batch_worker workers[MOST_THREADS];
    struct pool *pool = NULL;

    threads = min_u64(min_u64(threads, MOST_THREADS), batch->end - batch->next);
    if (soundness_require(compressor->storage, err) < 0 ||
        pool_new((unsigned)threads, &pool, err) < 0)
        return -1;
    for (size_t i = 0; i < threads; i++) {
        workers[i] = (struct batch_worker){.job.run = work, .batch = batch};
        pool_submit(pool, &workers[i].job);
    }
    pool_free(pool);
    if (collector_remove_doomed(compressor->storage, compressor->stop, err) < 0)
        return -1;
    if (batch->failed)
        *err = batch->failure;
    return batch->failed ? -1 : 0;
}

static int run_batches(struct batch *batch, size_t count, struct error *err)
{
    struct object_store *objects = batch->compressor->storage->objects;

    while (batch->end < count) {
        uint64_t free_bytes = 0, most;

        if (batch->compressor->yields && batch->compressor->storage->snapshots > 0)
            return error_set(err, ERROR_UNAVAILABLE, "it frees no space while a backup streams");
        if (objects->ops->free_bytes(objects, &free_bytes, err) < 0)
            return -1;
        most = min_u64(free_bytes / FREE_SPACE_DIVISOR / BLOB_SIZE, MOST_PER_BATCH);
        batch->next = batch->end;
        batch->end = min_u64(batch->end + max_u64(most, 1), count);
        if (run_batch(batch, err) < 0)
            return -1;
    }
    return 0;
}

int compressor_compress(const struct compressor *compressor, const struct blob_hint *hints,
                        size_t count, struct error *err)
{
    return run_batches(&(struct batch){.compressor = compressor, .hints = hints}, count, err);
}

int compressor_expand(const struct compressor *compressor, struct digest_list blobs,
                      struct error *err)
{
    struct storage_space space;

    if (blobs.count == 0)
        return 0;
    if (storage_space(compressor->storage, &space, err) < 0)
        return -1;
    if (space.free_bytes / 2 < blobs.bytes)
        return error_set(err, ERROR_NO_SPACE, "there is too little room to store blobs raw again");
    return run_batches(&(struct batch){.compressor = compressor, .digests = blobs.items},
                       blobs.count, err);
}

/* Without the base, each dependant would shrink about as the base has. No blob is stored larger
 * than it is, so a family that passes takes no more room than its dependants' plain bytes. */
static bool pays(const struct blob_family *family)
{
    const struct blob_row *base = &family->base;

    return base->stored_size + family->dependant_stored_bytes <=
           family->dependant_bytes * base->stored_size / max_u64(base->size, 1);
}

/* Bases are gathered, since expanding one blob at a time would wait for the disk each time. */
static int gather(struct index *index, int64_t *after, struct arena *arena,
                  struct digest_list *blobs, struct error *err)
{
    while (blobs->count < MOST_PER_BATCH) {
        struct blob_family family;
        size_t before = blobs->count;

        if (index_family_unjudged(index, *after, &family, err) < 0)
            return -1;
        *after = family.base.seq;
        if (family.base.seq == 0)
            break;
        if ((!pays(&family) && index_family_members(index, *after, arena, blobs, err) < 0) ||
            (blobs->count == before && index_family_judged(index, &family, err) < 0))
            return -1;
    }
    return 0;
}

int compressor_judge_bases(const struct compressor *compressor, bool *expanded, struct error *err)
{
    int64_t after = 0, freed_bytes = *compressor->freed_bytes;
    struct arena arena = {0};
    int rc;

    do {
        struct digest_list blobs = {0};

        rc = gather(compressor->storage->index, &after, &arena, &blobs, err);
        if (rc == 0)
            rc = compressor_expand(compressor, blobs, err);
        arena_reset(&arena);
    } while (rc == 0 && after != 0);
    arena_release(&arena);
    *expanded = *compressor->freed_bytes != freed_bytes;
    return rc;
}
