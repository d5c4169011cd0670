#include "checkpoint/record/record_series.h"

#include <pthread.h>

#include "base/account.h"
#include "base/mem.h"
#include "base/pool.h"
#include "storage/index/files.h"

enum {
    FEWEST_FILES = 64, /* Fewer are not worth a thread. */
    SLOTS = 8,
    /* The thread has no account, so it takes only small records, for which room is set aside. */
    LARGEST_ENCODED = 256 << 10,
    ROOM_SIZE = SLOTS * 4 * LARGEST_ENCODED,
};

struct record_series {
    struct pool_job job;
    struct store *store;
    const int64_t *files;
    size_t count;
    struct pool *pool;
    void *room;              /* Only held, so that the budget counts the thread's records. */
    struct file_record *own; /* The last one given, if the caller's thread loaded it. */
    /* The thread frees these too, so that the caller's account is not refunded for them. */
    struct file_record *slots[SLOTS];
    /* The rest is under the lock. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t loaded, taken;
    bool loading, closed;
};

/* NULL leaves it to the caller's thread, which meets any failure again and reports it. */
static struct file_record *load_small(struct index *index, int64_t file, struct buffer *encoded)
{
    struct file_record *record;
    struct error ignored;

    buffer_clear(encoded);
    if (index_file_record(index, file, encoded, &ignored) < 0 || encoded->size > LARGEST_ENCODED ||
        file_record_decode((struct bytes){encoded->data, encoded->size}, &record, &ignored) < 0)
        return NULL;
    return record;
}

/* The record that was taken last still fills its slot. */
static size_t free_slots(const struct record_series *series)
{
    return SLOTS - 1 - (series->loaded - series->taken);
}

/* Returns whether to load another record. */
static bool hand_on(struct record_series *series, bool loaded)
{
    bool more;

    pthread_mutex_lock(&series->lock);
    series->loaded += loaded;
    series->loading = loaded && series->loaded < series->count;
    pthread_cond_signal(&series->changed);
    while (!series->closed && (!series->loading || free_slots(series) == 0))
        pthread_cond_wait(&series->changed, &series->lock);
    more = !series->closed;
    pthread_mutex_unlock(&series->lock);
    return more;
}

static void load_ahead(struct pool_job *job)
{
    struct record_series *series = (struct record_series *)job;
    struct buffer encoded = {0};
    struct file_record **slot;
    size_t next = 0;

    do {
        slot = &series->slots[next % SLOTS];
        file_record_free(*slot);
        *slot = load_small(series->store->index, series->files[next++], &encoded);
        if (!*slot)
            buffer_release(&encoded);
    } while (hand_on(series, *slot != NULL));
    buffer_release(&encoded);
    for (size_t i = 0; i < SLOTS; i++)
        file_record_free(series->slots[i]);
}

int record_series_open(struct store *store, const int64_t *files, size_t count,
                       struct record_series **out, struct error *err)
{
    struct record_series *series = mem_alloc(1, sizeof *series, err);

    if (!series)
        return -1;
    *series = (struct record_series){
        .job.run = load_ahead, .store = store, .files = files, .count = count};
    pthread_mutex_init(&series->lock, NULL);
    pthread_cond_init(&series->changed, NULL);
    if (count >= FEWEST_FILES) {
        series->room = account_take(store->budget, ROOM_SIZE, err);
        if (!series->room || pool_new(1, &series->pool, err) < 0) {
            record_series_close(series);
            return -1;
        }
        series->loading = true;
        pool_submit(series->pool, &series->job);
    }
    *out = series;
    return 0;
}

int record_series_next(struct record_series *series, const struct file_record **out,
                       struct error *err)
{
    size_t next;
    bool ready;

    file_record_free(series->own);
    series->own = NULL;
    pthread_mutex_lock(&series->lock);
    while (series->loading && series->loaded == series->taken)
        pthread_cond_wait(&series->changed, &series->lock);
    next = series->taken++;
    ready = next < series->loaded;
    /* Waking the thread for every record would cost much of what it saves. */
    if (series->loading && free_slots(series) >= SLOTS / 2)
        pthread_cond_signal(&series->changed);
    pthread_mutex_unlock(&series->lock);
    if (!ready &&
        file_record_load(series->store->index, series->files[next], &series->own, err) < 0)
        return -1;
    *out = ready ? series->slots[next % SLOTS] : series->own;
    return 0;
}

void record_series_close(struct record_series *series)
{
    if (!series)
        return;
    pthread_mutex_lock(&series->lock);
    series->closed = true;
    pthread_cond_signal(&series->changed);
    pthread_mutex_unlock(&series->lock);
    pool_free(series->pool);
    budget_return(series->store->budget, series->room, ROOM_SIZE);
    file_record_free(series->own);
    pthread_cond_destroy(&series->changed);
    pthread_mutex_destroy(&series->lock);
    mem_free(series);
}
