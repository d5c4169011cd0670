#include "checkpoint/export/patch/compare.h"

#include <openssl/crypto.h>
#include <pthread.h>

#include "base/account.h"
#include "base/checked.h"
#include "base/pool.h"
#include "checkpoint/export/patch/same_blobs.h"
#include "checkpoint/plan/byte_plan.h"
#include "formats/mindspore/crc.h"
#include "reshard/sparse.h"

enum {
    /* A thread takes neighbouring tensors of this many bytes at a time, and reads ahead in them. */
    BATCH_BYTES = 16 << 20,
    STEP_SIZE = 16 << 10,
    STEP_RECORDS_MAX = STEP_SIZE * (1 + sizeof(uint64_t)) + SPARSE_SLACK,
    RECORDS_SIZE = 512 << 10,
};

struct patch_comparison {
    const struct patch_side *now, *before;
    struct patch_tensor *tensors;
    size_t count;
    pthread_mutex_t lock;
    size_t next; /* The first tensor that no thread has taken. */
    bool failed;
    struct error *failure;
};

struct compare_buffers {
    uint8_t now[PATCH_BLOCK_SIZE], before[PATCH_BLOCK_SIZE], records[RECORDS_SIZE];
};

struct comparer {
    struct pool_job job;
    struct patch_comparison *all;
    struct byte_reader *now, *before;
    struct compare_buffers *buffers;
    size_t unwritten; /* Bytes of records in the buffer. */
    struct scratch_file *file;
    struct arena arena;
};

static int flush(struct comparer *own, struct error *err)
{
    size_t size = own->unwritten;

    own->unwritten = 0;
    return size > 0 ? scratch_file_append(own->file, own->buffers->records, size, err) : 0;
}

static int scan_block(struct comparer *own, struct patch_tensor *tensor, struct sparse_scan *scan,
                      uint64_t offset, size_t size, bool records, struct error *err)
{
    struct compare_buffers *buffers = own->buffers;
    uint64_t earlier = scan->count;

    if (byte_reader_read(own->now, tensor->now_at + offset, buffers->now, size, err) < 0 ||
        byte_reader_read(own->before, tensor->before_at + offset, buffers->before, size, err) < 0)
        return -1;
    for (size_t at = 0; at < size; at += STEP_SIZE) {
        if (RECORDS_SIZE - own->unwritten < STEP_RECORDS_MAX && flush(own, err) < 0)
            return -1;

        size_t written =
            sparse_scan(scan, offset + at, buffers->before + at, buffers->now + at,
                        min_u64(size - at, STEP_SIZE), buffers->records + own->unwritten);

        own->unwritten += records ? written : 0;
    }
    if (records && scan->count > earlier)
        tensor->crc = crc_add(tensor->crc, buffers->now, size);
    return 0;
}

static uint64_t sparse_bytes(const struct sparse_scan *scan)
{
    return scan->count * (sparse_width(scan->gap_bits) + scan->element_size);
}

/* A tensor that begins dense is likely to go whole, so its changes are only counted from there on,
 * unless `insists`. *recorded says whether the file has all of them. */
static int scan_tensor(struct comparer *own, struct patch_tensor *tensor,
                       const struct same_blobs *blobs, bool insists, bool *recorded,
                       struct error *err)
{
    const struct tensor *type = &tensor->now->expr->type;
    unsigned bits = dtype_bits(type->dtype);
    struct sparse_scan scan = {.element_size = bits < 8 ? 1 : bits / 8};

    scan.gap_size = sparse_width(type->bytes / scan.element_size);
    tensor->records_at = scratch_file_size(own->file) + own->unwritten;
    tensor->crc = 0;
    *recorded = true;
    for (uint64_t offset = 0; offset < type->bytes; offset += PATCH_BLOCK_SIZE) {
        size_t size = min_u64(type->bytes - offset, PATCH_BLOCK_SIZE);

        if (same_blobs_hold(blobs, offset, size))
            continue;
        if (scan_block(own, tensor, &scan, offset, size, *recorded, err) < 0)
            return -1;
        /* Elements of less than a byte cannot be listed one by one. */
        if (sparse_bytes(&scan) >= (bits < 8 ? 1 : type->bytes)) {
            tensor->form = PATCH_WHOLE;
            return 0;
        }
        *recorded = *recorded && (insists || sparse_bytes(&scan) < offset + size);
    }
    tensor->form = scan.count > 0 ? PATCH_SPARSE : PATCH_UNCHANGED;
    tensor->count = scan.count;
    tensor->file = own->file;
    tensor->stored_gap_size = (uint8_t)scan.gap_size;
    tensor->gap_size = (uint8_t)sparse_width(scan.gap_bits);
    return 0;
}

static int compare_tensor(struct comparer *own, struct patch_tensor *tensor, struct error *err)
{
    uint64_t start = scratch_file_size(own->file) + own->unwritten;
    struct same_blobs blobs;
    bool recorded = false;

    tensor->form = PATCH_WHOLE;
    if (!tensor->before)
        return 0;
    arena_reset(&own->arena);
    if (same_blobs_init(tensor->now->expr, tensor->before, own->all->now->set->rank, &own->arena,
                        &blobs, err) < 0 ||
        scan_tensor(own, tensor, &blobs, false, &recorded, err) < 0)
        return -1;
    if (tensor->form == PATCH_SPARSE && recorded)
        return 0;
    /* Its records are of no use, and those that are still in memory need not reach the disk. */
    own->unwritten = start - min_u64(start, scratch_file_size(own->file));
    return tensor->form == PATCH_SPARSE ? scan_tensor(own, tensor, &blobs, true, &recorded, err)
                                        : 0;
}

/* Gives the tensors [*first, *end), or returns false if none are left. */
static bool take_batch(struct patch_comparison *all, size_t *first, size_t *end)
{
    uint64_t bytes = 0;

    pthread_mutex_lock(&all->lock);
    *first = all->next;
    while (!all->failed && all->next < all->count && bytes < BATCH_BYTES)
        bytes += all->tensors[all->next++].now->expr->type.bytes;
    *end = all->next;
    pthread_mutex_unlock(&all->lock);
    return *end > *first;
}

static int compare_batches(struct comparer *own, struct error *err)
{
    struct patch_tensor *tensors = own->all->tensors;
    size_t first, end;

    while (take_batch(own->all, &first, &end)) {
        uint64_t last_bytes = tensors[end - 1].now->expr->type.bytes;

        own->now->end = tensors[end - 1].now_at + last_bytes;
        own->before->end = tensors[end - 1].before_at + last_bytes;
        for (size_t i = first; i < end; i++) {
            if (compare_tensor(own, &tensors[i], err) < 0)
                return -1;
        }
    }
    return flush(own, err);
}

static void run_comparer(struct pool_job *job)
{
    struct comparer *own = (struct comparer *)job;
    struct patch_comparison *all = own->all;
    struct error err;

    if (compare_batches(own, &err) == 0)
        return;
    pthread_mutex_lock(&all->lock);
    if (!all->failed)
        *all->failure = err;
    all->failed = true;
    pthread_mutex_unlock(&all->lock);
}

static int comparer_init(struct comparer *own, struct patch_comparison *all,
                         struct scratch_file **file, struct error *err)
{
    struct store *store = all->now->inputs->store;

    *own = (struct comparer){.job.run = run_comparer, .all = all};
    if (scratch_file_open(store->storage, file, err) < 0 ||
        byte_reader_open(all->now->bytes, all->now->inputs, &own->now, err) < 0 ||
        byte_reader_open(all->before->bytes, all->before->inputs, &own->before, err) < 0)
        return -1;
    own->file = *file;
    own->buffers = account_take(store->budget, sizeof *own->buffers, err);
    return own->buffers ? 0 : -1;
}

static void comparer_release(struct comparer *own, const struct view_inputs *inputs)
{
    if (own->buffers && inputs_key(inputs).size > 0)
        OPENSSL_cleanse(own->buffers, sizeof *own->buffers);
    budget_return(inputs->store->budget, own->buffers, sizeof *own->buffers);
    byte_reader_close(own->now);
    byte_reader_close(own->before);
    arena_release(&own->arena);
}

int patch_compare(const struct patch_side *now, const struct patch_side *before,
                  struct patch_tensor *tensors, size_t count,
                  struct scratch_file *files[PATCH_THREADS], struct error *err)
{
    struct patch_comparison all = {now,           before, tensors, count, PTHREAD_MUTEX_INITIALIZER,
                                   .failure = err};
    unsigned threads = (unsigned)min_u64(min_u64(PATCH_THREADS, pool_cpu_count()),
                                         now->bytes->size / BATCH_BYTES + 1);
    struct comparer comparers[PATCH_THREADS] = {0};
    struct pool *pool = NULL;
    int rc = comparer_init(&comparers[0], &all, &files[0], err);

    for (unsigned i = 1; rc == 0 && i < threads; i++)
        rc = comparer_init(&comparers[i], &all, &files[i], err);
    if (rc == 0 && threads > 1)
        rc = pool_new(threads - 1, &pool, err);
    for (unsigned i = 1; rc == 0 && i < threads; i++)
        pool_submit(pool, &comparers[i].job);
    if (rc == 0)
        run_comparer(&comparers[0].job);
    pool_free(pool);
    for (unsigned i = 0; i < PATCH_THREADS; i++)
        comparer_release(&comparers[i], now->inputs);
    return rc < 0 || all.failed ? -1 : 0;
}
