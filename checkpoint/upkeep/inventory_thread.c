#include "checkpoint/upkeep/inventory_thread.h"

#include <pthread.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/pool.h"
#include "checkpoint/catalog/retention.h"
#include "checkpoint/model/weightless.h"
#include "checkpoint/upkeep/take_inventory.h"
#include "storage/index/inventories.h"

enum {
    POLL_MS = 60 * 1000,       /* For what another replica left undone. */
    RETRY_MS = 10 * 60 * 1000, /* A version that failed may be large, and fail again. */
    REQUEST_BYTES = 32 << 20,  /* What a request reads itself: some milliseconds' work. */
    VERSION_COST = 1 << 20,    /* A smaller version counts as this much. */
};

struct inventory_thread {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    atomic_bool woken, stopping;
    bool started;
    /* The rest belongs to the thread. */
    struct table failed; /* By row number, with the keys in the arena. */
    struct arena arena;
    int64_t retry_at;
};

int inventory_thread_new(struct inventory_thread **out, struct error *err)
{
    struct inventory_thread *thread = mem_alloc(1, sizeof *thread, err);

    if (!thread)
        return -1;
    pthread_mutex_init(&thread->lock, NULL);
    pthread_cond_init(&thread->wake, NULL);
    *out = thread;
    return 0;
}

static void wake(struct inventory_thread *thread)
{
    pthread_mutex_lock(&thread->lock);
    thread->woken = true;
    pthread_cond_signal(&thread->wake);
    pthread_mutex_unlock(&thread->lock);
}

void inventory_thread_free(struct inventory_thread *thread)
{
    if (!thread)
        return;
    thread->stopping = true;
    wake(thread);
    if (thread->started)
        pthread_join(thread->thread, NULL);
    table_release(&thread->failed);
    arena_release(&thread->arena);
    pthread_cond_destroy(&thread->wake);
    pthread_mutex_destroy(&thread->lock);
    free(thread);
}

static int take_and_retire(struct store *store, const struct version_row *row, struct error *err)
{
    struct inventory_thread *thread = store->inventories;
    const int64_t *key;

    if (take_inventory(store, row, &thread->stopping, err) == 0)
        return retention_resume(store, row->run, err);
    if (thread->stopping)
        return 0;
    log_message(LOG_WARN, "statistics will be tried again later: %s", err->message);
    key = arena_copy(&thread->arena, &row->seq, sizeof row->seq, err);
    return key ? table_put(&thread->failed, key, sizeof *key, 0, err) : -1;
}

/* The newest commits come first, and a new one ends the pass, so no backlog keeps it waiting. */
static int work(struct store *store, struct error *err)
{
    struct inventory_thread *thread = store->inventories;
    struct version_row row = {.seq = INT64_MAX};

    if (clock_steady_ms() >= thread->retry_at) {
        thread->retry_at = clock_steady_ms() + RETRY_MS;
        table_release(&thread->failed);
        arena_release(&thread->arena);
        if (retention_resume_all(store, err) < 0)
            return -1;
    }
    do {
        if (index_inventory_next(store->index, NULL, row.seq, &row, err) < 0 ||
            (row.seq && !table_get(&thread->failed, &row.seq, sizeof row.seq, NULL) &&
             take_and_retire(store, &row, err) < 0))
            return -1;
    } while (row.seq && !thread->woken);
    return 0;
}

static void *run_thread(void *argument)
{
    struct store *store = argument;
    struct inventory_thread *thread = store->inventories;
    struct error err;

    pool_lower_priority();
    while (!thread->stopping) {
        if (work(store, &err) < 0)
            log_message(LOG_WARN, "statistics and retention will be tried again: %s", err.message);
        int64_t deadline = clock_steady_ms() + POLL_MS;

        pthread_mutex_lock(&thread->lock);
        if (!thread->woken)
            clock_wait_until(&thread->wake, &thread->lock, deadline);
        thread->woken = false;
        pthread_mutex_unlock(&thread->lock);
    }
    return NULL;
}

static int judge_old_commits(struct store *store, struct error *err)
{
    struct arena arena = {0}, scratch = {0};
    struct version_row *rows;
    size_t count = 0, file_count;
    struct file_row *files;
    int rc = index_weightless_unknown(store->index, &arena, &rows, &count, err);

    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = index_files_list(store->index, rows[i].seq, &scratch, &files, &file_count, err);
        if (rc == 0)
            rc = index_weightless_put(store->index, rows[i].seq,
                                      weightless_judge(files, file_count, NULL, 0), err);
        arena_reset(&scratch);
    }
    arena_release(&scratch);
    arena_release(&arena);
    return rc;
}

int inventory_thread_start(struct store *store, struct error *err)
{
    struct inventory_thread *thread = store->inventories;
    int failure;

    /* Their inventories settle it too, only later. */
    if (judge_old_commits(store, err) < 0)
        log_message(LOG_WARN, "looking for old commits with no weights: %s", err->message);
    failure = pthread_create(&thread->thread, NULL, run_thread, store);
    thread->started = failure == 0;
    return failure ? error_set_errno(err, failure, "starting the inventory thread") : 0;
}

void inventory_thread_catch_up(struct store *store, const char *run)
{
    struct version_row row = {.seq = INT64_MAX};
    struct error ignored; /* The thread meets the same failure, and logs it. */
    uint64_t spent = 0;

    while (run && index_inventory_next(store->index, run, row.seq, &row, &ignored) == 0 &&
           row.seq) {
        spent += max_u64(row.bytes, VERSION_COST);
        if (spent > REQUEST_BYTES || take_inventory(store, &row, NULL, &ignored) < 0)
            break;
    }
    wake(store->inventories);
}
