#include "checkpoint/catalog/watch.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/mem.h"
#include "checkpoint/names.h"
#include "storage/index/versions.h"
#include "storage/index/writes.h"
#include "storage/reads.h"

/* However busy the index is, a name is looked up no more often than this. */
enum { PAUSE_MS = 5 };

/* One name that somebody waits for. Its waiters take turns at looking it up. */
struct watch {
    char run[NAME_SIZE], reference[NAME_SIZE];
    unsigned waiters;
    pthread_cond_t changed;
    bool looking;
    uint64_t writes;          /* The index's count before the last look-up. */
    uint64_t begun, finished; /* Counts of look-ups. */
    char id[VERSION_ID_SIZE]; /* What the last one found; "?" if it failed. */
    LIST_ENTRY(watch) link;
};

struct watches {
    pthread_mutex_t lock;
    LIST_HEAD(, watch) all;
};

int watches_new(struct watches **out, struct error *err)
{
    struct watches *watches = mem_alloc(1, sizeof *watches, err);

    if (!watches)
        return -1;
    pthread_mutex_init(&watches->lock, NULL);
    *out = watches;
    return 0;
}

void watches_free(struct watches *watches)
{
    if (watches)
        pthread_mutex_destroy(&watches->lock);
    free(watches);
}

/* A name that means nothing gives a zeroed row. */
static int look_up(struct store *store, const char *run, const char *reference,
                   struct version_row *out, struct error *err)
{
    *out = (struct version_row){0};
    if (index_version_find(store->index, run, reference, NULL, out, NULL, err) < 0 &&
        err->kind != ERROR_NOT_FOUND)
        return -1;
    return 0;
}

static struct watch *join(struct store *store, const struct watch_request *request,
                          struct error *err)
{
    uint64_t writes = index_await_write(store->index, 0, 0);
    struct watches *watches = store->watches;
    struct watch *watch;

    pthread_mutex_lock(&watches->lock);
    watch = LIST_FIRST(&watches->all);
    while (watch && (strcmp(watch->run, request->run) != 0 ||
                     strcmp(watch->reference, request->reference) != 0))
        watch = LIST_NEXT(watch, link);
    if (!watch && (watch = mem_alloc(1, sizeof *watch, err))) {
        snprintf(watch->run, sizeof watch->run, "%s", request->run);
        snprintf(watch->reference, sizeof watch->reference, "%s", request->reference);
        pthread_cond_init(&watch->changed, NULL);
        watch->writes = writes;
        LIST_INSERT_HEAD(&watches->all, watch, link);
    }
    if (watch)
        watch->waiters++;
    pthread_mutex_unlock(&watches->lock);
    return watch;
}

static void leave(struct watches *watches, struct watch *watch)
{
    pthread_mutex_lock(&watches->lock);
    if (--watch->waiters == 0) {
        LIST_REMOVE(watch, link);
        pthread_cond_destroy(&watch->changed);
        free(watch);
    } else if (!watch->looking) {
        /* Another takes over the looking. */
        pthread_cond_signal(&watch->changed);
    }
    pthread_mutex_unlock(&watches->lock);
}

/* Called and left with the lock held. */
static void look_for_all(struct store *store, struct watch *watch, int64_t deadline)
{
    pthread_mutex_t *lock = &store->watches->lock;
    struct version_row row;
    struct error ignored; /* Each waiter then looks for itself. */

    watch->looking = true;
    pthread_mutex_unlock(lock);
    clock_sleep_ms(PAUSE_MS);
    watch->writes = index_await_write(store->index, watch->writes, deadline);
    pthread_mutex_lock(lock);
    watch->begun++;
    pthread_mutex_unlock(lock);
    const char *id =
        look_up(store, watch->run, watch->reference, &row, &ignored) < 0 ? "?" : row.id;

    pthread_mutex_lock(lock);
    if (watch->finished == 0 || strcmp(id, watch->id) != 0)
        pthread_cond_broadcast(&watch->changed);
    snprintf(watch->id, sizeof watch->id, "%s", id);
    watch->finished++;
    watch->looking = false;
}

/* Whether a look-up after the first `outdated` ones finds another id before the deadline. */
static bool await_news(struct store *store, struct watch *watch, const char *known,
                       uint64_t outdated, int64_t deadline)
{
    pthread_mutex_t *lock = &store->watches->lock;
    bool news;

    pthread_mutex_lock(lock);
    while (!(news = watch->finished > outdated && strcasecmp(watch->id, known) != 0) &&
           clock_steady_ms() < deadline) {
        if (watch->looking)
            clock_wait_until(&watch->changed, lock, deadline);
        else
            look_for_all(store, watch, deadline);
    }
    pthread_mutex_unlock(lock);
    return news;
}

/* The waiter's own look-up is newer than all that the watch has begun, which *outdated counts. */
static int has_moved(struct store *store, struct watch *watch, const char *known, bool *moved,
                     uint64_t *outdated, struct error *err)
{
    struct version_row row;

    pthread_mutex_lock(&store->watches->lock);
    *outdated = watch->begun;
    pthread_mutex_unlock(&store->watches->lock);
    if (look_up(store, watch->run, watch->reference, &row, err) < 0)
        return -1;
    *moved = strcasecmp(row.id, known) != 0;
    if (*known && !*moved)
        reads_note(store->storage, row.seq);
    return 0;
}

int watch_wait(struct store *store, const struct watch_request *request, struct error *err)
{
    int64_t end = clock_steady_ms() + request->wait_ms;
    bool moved = false;
    uint64_t outdated;
    struct watch *watch;
    int rc;

    if (names_check_reference(request->reference, err) < 0 || !(watch = join(store, request, err)))
        return -1;
    rc = has_moved(store, watch, request->known, &moved, &outdated, err);
    for (int64_t now; rc == 0 && !moved && (now = clock_steady_ms()) < end;) {
        int64_t deadline = end - now > WATCH_PERIOD_MS ? now + WATCH_PERIOD_MS : end;

        rc = request->check(request->context, err);
        if (rc == 0 && await_news(store, watch, request->known, outdated, deadline))
            rc = has_moved(store, watch, request->known, &moved, &outdated, err);
    }
    leave(store->watches, watch);
    return rc;
}
