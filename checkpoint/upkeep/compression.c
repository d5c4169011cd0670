#include "checkpoint/upkeep/compression.h"

#include "base/account.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/pool.h"
#include "checkpoint/upkeep/compress_version.h"
#include "checkpoint/upkeep/state.h"
#include "storage/index/compressions.h"
#include "storage/soundness.h"

enum {
    SETTLING_MS = 5 * 60 * 1000, /* Pods and followers may still be loading a younger version. */
    PASS_EVERY_MS = 60 * 1000,
};

struct compression_pass {
    struct store *store;
    bool requested;
    struct compressor compressor;
    struct due_version version; /* The one in hand. */
    bool failed;
    struct error failure; /* The first. */
};

static bool is_stopping(const void *upkeep)
{
    return ((const struct upkeep *)upkeep)->stopping;
}

static int settle(void *context, struct error *err)
{
    struct compression_pass *pass = context;
    struct digest_list blobs = {0};
    struct arena arena = {0};
    int rc;

    if (!pass->version.stays_raw)
        return compress_version(pass->store, &pass->compressor, pass->version.seq, err);
    rc = index_blobs_compressed(pass->store->index, pass->version.seq, &arena, &blobs, err);
    if (rc == 0)
        rc = compressor_expand(&pass->compressor, blobs, err);
    arena_release(&arena);
    return rc;
}

static void note_failure(struct compression_pass *pass, const struct error *err)
{
    if (!pass->failed)
        pass->failure = *err;
    pass->failed = true;
}

/* It fails only if the index does, which the next version would meet too. */
static int visit(struct compression_pass *pass, struct error *err)
{
    struct store *store = pass->store;
    struct account account = {.budget = store->budget, .watch = {is_stopping, store->upkeep}};
    bool begun = false, finished;

    if (upkeep_check_stop(store->upkeep, err) < 0 ||
        index_compression_begin(store->index, pass->version.seq, storage_owner(store->storage),
                                !pass->requested, &begun, err) < 0)
        return -1;
    if (!begun)
        return 0;
    finished = account_run(&account, settle, pass, err) == 0 || err->kind == ERROR_NOT_FOUND;
    account_release(&account);
    if (!finished)
        note_failure(pass, err);
    if (upkeep_check_stop(store->upkeep, err) < 0)
        return -1;
    return index_compression_end(store->index, pass->version, finished, err);
}

static int visit_due(struct compression_pass *pass, bool all, struct error *err)
{
    struct due_version *due = NULL;
    struct arena arena = {0};
    size_t count = 0;
    int rc = index_compressions_due(pass->store->index, pass->compressor.settled_at, all, &arena,
                                    &due, &count, err);

    for (size_t i = 0; rc == 0 && i < count; i++) {
        pass->version = due[i];
        rc = visit(pass, err);
    }
    arena_release(&arena);
    return rc;
}

/* Returns whether blobs were expanded, whose versions are then due. */
static bool judge_bases(struct compression_pass *pass)
{
    bool expanded = false;
    struct error err;

    if (compressor_judge_bases(&pass->compressor, &expanded, &err) < 0)
        note_failure(pass, &err);
    return expanded;
}

static void run_steps(struct compression_pass *pass)
{
    struct error err;
    int rc = soundness_require(pass->store->storage, &err);

    if (rc == 0) {
        judge_bases(pass);
        rc = visit_due(pass, false, &err);
    }
    if (rc == 0 && pass->requested)
        rc = visit_due(pass, true, &err);
    /* Expanding a tagged version can leave a base with too few dependants. */
    if (rc == 0 && judge_bases(pass))
        rc = visit_due(pass, false, &err);
    if (rc < 0)
        note_failure(pass, &err);
}

/* The caller holds `compressor`. */
static int run_pass(struct store *store, bool requested, uint64_t *freed_bytes, struct error *err)
{
    struct upkeep *upkeep = store->upkeep;
    int64_t started_at = clock_now_ms();
    struct compression_pass pass = {
        .store = store,
        .requested = requested,
        .compressor = {.storage = store->storage,
                       .settled_at = requested ? INT64_MAX : started_at - SETTLING_MS,
                       .yields = !requested,
                       .stop = &upkeep->stopping,
                       .freed_bytes = &upkeep->compressed_bytes}};
    json_t *result = json_object();

    upkeep->compressed_bytes = 0;
    upkeep->compressing = true;
    run_steps(&pass);
    *freed_bytes = compression_progress(upkeep);

    json_put(&result, "freed_bytes", json_integer((json_int_t)*freed_bytes));
    json_put(&result, "started_at", json_time(started_at));
    json_put(&result, "finished_at", json_time(clock_now_ms()));
    json_put(&result, "error", pass.failed ? json_lossy_string(pass.failure.message) : json_null());
    upkeep_record(upkeep, &upkeep->last_compression, result);
    upkeep->compressing = false;
    if (!pass.failed)
        return 0;
    *err = pass.failure;
    return error_wrap(err, "compression");
}

uint64_t compression_progress(const struct upkeep *upkeep)
{
    int64_t freed_bytes = upkeep->compressed_bytes;

    return freed_bytes > 0 ? (uint64_t)freed_bytes : 0;
}

int compression_run(struct store *store, uint64_t *freed_bytes, struct error *err)
{
    int rc;

    *freed_bytes = 0;
    if (!store->compresses)
        return 0;
    pthread_mutex_lock(&store->upkeep->compressor);
    rc = run_pass(store, true, freed_bytes, err);
    pthread_mutex_unlock(&store->upkeep->compressor);
    return rc;
}

static void run_in_background(struct pool_job *job)
{
    struct store *store = ((struct compression_job *)job)->store;
    struct upkeep *upkeep = store->upkeep;
    uint64_t freed_bytes;
    struct error err;

    pool_lower_priority();
    pthread_mutex_lock(&upkeep->compressor);
    if (run_pass(store, false, &freed_bytes, &err) < 0 && !upkeep->stopping)
        log_message(LOG_WARN, "%s; it will be tried again", err.message);
    pthread_mutex_unlock(&upkeep->compressor);
    upkeep->compression_due = clock_steady_ms() + PASS_EVERY_MS;
}

int compression_start_if_due(struct store *store, struct error *err)
{
    struct upkeep *upkeep = store->upkeep;

    if (!store->compresses || clock_steady_ms() < upkeep->compression_due ||
        !storage_takes_writes(store->storage))
        return 0;
    if (!upkeep->compression_thread && pool_new(1, &upkeep->compression_thread, err) < 0)
        return -1;
    upkeep->compression_due = INT64_MAX;
    upkeep->compression_job =
        (struct compression_job){.job.run = run_in_background, .store = store};
    pool_submit(upkeep->compression_thread, &upkeep->compression_job.job);
    return 0;
}
