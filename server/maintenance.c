#include "server/maintenance.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/mem.h"
#include "checkpoint/upkeep/upkeep.h"

struct maintenance {
    struct store *store;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool stopping;
};

static bool wait_for_tick(struct maintenance *maintenance)
{
    struct timespec deadline = clock_deadline(UPKEEP_TICK_MS);

    pthread_mutex_lock(&maintenance->lock);
    if (!maintenance->stopping)
        pthread_cond_timedwait(&maintenance->wake, &maintenance->lock, &deadline);
    bool due = !maintenance->stopping;

    pthread_mutex_unlock(&maintenance->lock);
    return due;
}

static void *run(void *argument)
{
    struct maintenance *maintenance = argument;

    while (wait_for_tick(maintenance))
        upkeep_tick(maintenance->store);
    return NULL;
}

int maintenance_start(struct store *store, struct maintenance **out, struct error *err)
{
    struct maintenance *maintenance = mem_alloc(1, sizeof *maintenance, err);

    if (!maintenance)
        return -1;
    *maintenance = (struct maintenance){
        .store = store, .lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    int failure = pthread_create(&maintenance->thread, NULL, run, maintenance);

    if (failure) {
        free(maintenance);
        return error_set_errno(err, failure, "starting the maintenance thread");
    }
    *out = maintenance;
    return 0;
}

void maintenance_stop(struct maintenance *maintenance)
{
    if (!maintenance)
        return;
    upkeep_stop(maintenance->store);
    pthread_mutex_lock(&maintenance->lock);
    maintenance->stopping = true;
    pthread_cond_signal(&maintenance->wake);
    pthread_mutex_unlock(&maintenance->lock);
    pthread_join(maintenance->thread, NULL);
    free(maintenance);
}
