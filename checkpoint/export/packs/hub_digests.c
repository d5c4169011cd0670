#include "checkpoint/export/packs/hub_digests.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/account.h"
#include "base/checked.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/pool.h"
#include "storage/index/view_digests.h"

enum {
    LISTING_BYTES = 256 << 20, /* What one listing may read. */
    FILE_COST = 256 << 10,     /* A smaller file counts as this much, for its write to the index. */
    BLOCK_BYTES = 1 << 20,
    QUEUE_PLACES = 256, /* A version that finds no place is queued by its next listing. */
};

/* It names its version by id and holds no lease, so waiting keeps no deleted version alive. */
struct digest_job {
    struct pool_job job;
    struct store *store; /* NULL while the place is free. */
    char run[NAME_SIZE], id[VERSION_ID_SIZE];
};

struct hub_digests {
    pthread_mutex_t lock; /* Guards `pool` and which places are taken. */
    struct pool *pool;    /* The first job starts it. */
    atomic_bool stopping;
    struct digest_job places[QUEUE_PLACES];
};

int hub_digests_new(struct hub_digests **out, struct error *err)
{
    struct hub_digests *queue = mem_alloc(1, sizeof *queue, err);

    if (!queue)
        return -1;
    pthread_mutex_init(&queue->lock, NULL);
    *out = queue;
    return 0;
}

void hub_digests_free(struct hub_digests *queue)
{
    if (!queue)
        return;
    queue->stopping = true;
    pool_free(queue->pool);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

static int find_digest(const struct version *version, const char *etag, struct digest *out,
                       bool *found, struct error *err)
{
    return index_view_digest_find(version->store->index, version->row.seq, etag, out, found, err);
}

/* Unlike view_sha256, this gives up when the store closes, and keeps no listing waiting. */
static int keep_digest(const struct version *version, struct view *view, struct error *err)
{
    struct store *store = version->store;
    const struct view_info *info = view_info(view);
    void *block = account_take(store->budget, BLOCK_BYTES, err);
    struct hasher hasher;
    uint64_t done = 0;
    int rc = block ? 0 : -1;

    hasher_init(&hasher);
    while (rc == 0 && done < info->size && !store->hub_digests->stopping) {
        size_t size = min_u64(info->size - done, BLOCK_BYTES);

        rc = view_read(view, done, block, size, err);
        if (rc == 0)
            hasher_add(&hasher, block, size);
        done += size;
    }
    budget_return(store->budget, block, BLOCK_BYTES);
    if (rc < 0 || done < info->size)
        return rc;

    struct digest digest = hasher_finish(&hasher);

    return index_view_digest_put(store->index, version->row.seq, info->etag, &digest, err);
}

static int digest_file(struct version *version, const struct hub_file *file, struct error *err)
{
    struct view *view = NULL;
    struct digest digest;
    bool found = false;
    int rc = find_digest(version, file->etag, &digest, &found, err);

    if (rc == 0 && !found)
        rc = hub_folder_open(version, NULL, file->path, &view, err) < 0
                 ? -1
                 : keep_digest(version, view, err);
    view_close(view);
    return rc < 0 ? error_wrap(err, "%s", file->path) : 0;
}

static int digest_version(void *context, struct error *err)
{
    const struct digest_job *job = context;
    struct version *version = NULL;
    struct hub_file *files = NULL;
    struct arena arena = {0};
    size_t count = 0;

    if (version_open(job->store, job->run, job->id, NULL, &version, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;

    int rc = hub_folder_list(version, &arena, &files, &count, err);

    for (size_t i = 0; rc == 0 && i < count && !job->store->hub_digests->stopping; i++)
        rc = digest_file(version, &files[i], err);
    arena_release(&arena);
    version_close(version);
    return rc;
}

static bool is_stopping(const void *queue)
{
    return ((const struct hub_digests *)queue)->stopping;
}

static void run_job(struct pool_job *taken)
{
    struct digest_job *job = (struct digest_job *)taken;
    struct hub_digests *queue = job->store->hub_digests;
    struct account account = {.budget = job->store->budget, .watch = {is_stopping, queue}};
    struct error err;

    if (!queue->stopping && account_run(&account, digest_version, job, &err) < 0 &&
        !queue->stopping)
        log_message(LOG_WARN, "the hub lacks checksums of %s/%s: %s", job->run, job->id,
                    err.message);
    account_release(&account);
    pthread_mutex_lock(&queue->lock);
    job->store = NULL;
    pthread_mutex_unlock(&queue->lock);
}

/* NULL if the version is queued already or every place is taken. The caller holds the lock. */
static struct digest_job *find_place(struct hub_digests *queue, const struct version_row *row)
{
    struct digest_job *place = NULL;

    for (struct digest_job *job = queue->places; job < queue->places + QUEUE_PLACES; job++) {
        if (!job->store)
            place = job;
        else if (!strcmp(job->id, row->id) && !strcmp(job->run, row->run))
            return NULL;
    }
    return place;
}

static int enqueue(const struct version *version, struct error *err)
{
    struct hub_digests *queue = version->store->hub_digests;

    pthread_mutex_lock(&queue->lock);
    int rc = queue->pool ? 0 : pool_new(1, &queue->pool, err);
    struct digest_job *job = rc == 0 ? find_place(queue, &version->row) : NULL;

    if (job) {
        *job = (struct digest_job){.job.run = run_job, .store = version->store};
        memcpy(job->run, version->row.run, sizeof job->run);
        memcpy(job->id, version->row.id, sizeof job->id);
        pool_submit(queue->pool, &job->job);
    }
    pthread_mutex_unlock(&queue->lock);
    return rc;
}

static int compute_now(struct version *version, const struct hub_file *file, struct digest *out,
                       struct error *err)
{
    struct view *view = NULL;
    int rc = hub_folder_open(version, NULL, file->path, &view, err) < 0
                 ? -1
                 : view_sha256(view, out, err);

    view_close(view);
    return rc < 0 ? error_wrap(err, "%s", file->path) : 0;
}

int hub_digests_complete(struct version *version, struct hub_file *files, size_t count,
                         struct error *err)
{
    /* The background thread begins with the first file, so the two share the work. */
    for (size_t i = count; i-- > 0;) {
        struct digest digest;
        bool found = false;

        if (find_digest(version, files[i].etag, &digest, &found, err) < 0 ||
            (!found && compute_now(version, &files[i], &digest, err) < 0))
            return -1;
        digest_to_hex(&digest, files[i].sha256);
    }
    return 0;
}

int hub_digests_fill(struct version *version, struct hub_file *files, size_t count,
                     struct error *err)
{
    uint64_t allowance = LISTING_BYTES;
    bool lacking = false;

    for (struct hub_file *file = files; file < files + count; file++) {
        uint64_t cost = max_u64(file->size, FILE_COST);
        struct digest digest;
        bool found = false;

        if (find_digest(version, file->etag, &digest, &found, err) < 0)
            return -1;
        if (!found && cost <= allowance) {
            /* A file that cannot be read must not fail the listing of the others. The background
             * thread meets the same error, and logs it. */
            struct error ignored;

            allowance -= cost;
            found = compute_now(version, file, &digest, &ignored) == 0;
        }
        if (found)
            digest_to_hex(&digest, file->sha256);
        lacking |= !found;
    }
    return lacking ? enqueue(version, err) : 0;
}

int hub_digests_prepare(struct version *version, const char *etag, struct error *err)
{
    struct digest digest;
    bool found = false;

    if (find_digest(version, etag, &digest, &found, err) < 0)
        return -1;
    return found ? 0 : enqueue(version, err);
}
