#include "checkpoint/catalog/cleanup_queue.h"

#include <pthread.h>

#include "base/log.h"
#include "base/mem.h"

/* Set aside at the start, since memory may be what runs out. */
enum { FIRST_CAPACITY = 256 };

struct leftover {
    struct upload_rows rows;
    bool keep;
};

struct cleanup_queue {
    pthread_mutex_t lock;
    struct leftover *items;
    size_t count, capacity;
};

int cleanup_queue_new(struct cleanup_queue **out, struct error *err)
{
    struct cleanup_queue *backlog = mem_alloc(1, sizeof *backlog, err);

    if (!backlog || mem_reserve(&backlog->items, &backlog->capacity, FIRST_CAPACITY,
                                sizeof *backlog->items, err) < 0) {
        free(backlog);
        return -1;
    }
    pthread_mutex_init(&backlog->lock, NULL);
    *out = backlog;
    return 0;
}

void cleanup_queue_free(struct cleanup_queue *backlog)
{
    if (!backlog)
        return;
    pthread_mutex_destroy(&backlog->lock);
    free(backlog->items);
    free(backlog);
}

static void postpone(struct cleanup_queue *backlog, struct leftover leftover)
{
    struct error err;

    pthread_mutex_lock(&backlog->lock);
    if (mem_reserve(&backlog->items, &backlog->capacity, backlog->count + 1, sizeof leftover,
                    &err) == 0)
        backlog->items[backlog->count++] = leftover;
    else
        log_message(LOG_ERROR, "an upload's rows stay until they expire: %s", err.message);
    pthread_mutex_unlock(&backlog->lock);
}

static bool take_next(struct cleanup_queue *backlog, struct leftover *out)
{
    bool found;

    pthread_mutex_lock(&backlog->lock);
    found = backlog->count > 0;
    if (found)
        *out = backlog->items[--backlog->count];
    pthread_mutex_unlock(&backlog->lock);
    return found;
}

void cleanup_queue_abandon(struct store *store, const struct upload_rows *rows, bool keep)
{
    struct error err;

    if (!rows->file || index_upload_abandon(store->index, rows, keep, &err) == 0)
        return;
    log_message(LOG_WARN, "cleaning up after an upload will be tried again: %s", err.message);
    postpone(store->cleanup, (struct leftover){*rows, keep});
}

int cleanup_queue_retry(struct store *store, struct error *err)
{
    struct leftover leftover;

    while (take_next(store->cleanup, &leftover)) {
        if (index_upload_abandon(store->index, &leftover.rows, leftover.keep, err) < 0) {
            postpone(store->cleanup, leftover);
            return error_wrap(err, "cleaning up after an upload");
        }
    }
    return 0;
}
