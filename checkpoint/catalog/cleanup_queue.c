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
    struct cleanup_queue *queue = mem_alloc(1, sizeof *queue, err);

    if (!queue || mem_reserve(&queue->items, &queue->capacity, FIRST_CAPACITY, sizeof *queue->items,
                              err) < 0) {
        free(queue);
        return -1;
    }
    pthread_mutex_init(&queue->lock, NULL);
    *out = queue;
    return 0;
}

void cleanup_queue_free(struct cleanup_queue *queue)
{
    if (!queue)
        return;
    pthread_mutex_destroy(&queue->lock);
    free(queue->items);
    free(queue);
}

static void postpone(struct cleanup_queue *queue, struct leftover leftover)
{
    struct error err;

    pthread_mutex_lock(&queue->lock);
    if (mem_reserve(&queue->items, &queue->capacity, queue->count + 1, sizeof leftover, &err) == 0)
        queue->items[queue->count++] = leftover;
    else
        log_message(LOG_ERROR, "an upload's rows stay until they expire: %s", err.message);
    pthread_mutex_unlock(&queue->lock);
}

static bool take_next(struct cleanup_queue *queue, struct leftover *out)
{
    bool found;

    pthread_mutex_lock(&queue->lock);
    found = queue->count > 0;
    if (found)
        *out = queue->items[--queue->count];
    pthread_mutex_unlock(&queue->lock);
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
