#include "server/upkeep_thread.h"

#include <pthread.h>
#include <time.h>

#include "base/mem.h"
#include "checkpoint/upkeep/upkeep.h"

struct upkeep_thread {
    struct store *store;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool stopping;
};

static bool wait_for_tick(struct upkeep_thread *upkeep)
{
    struct timespec deadline;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += UPKEEP_TICK_SECONDS;
    pthread_mutex_lock(&upkeep->lock);
    if (!upkeep->stopping)
        pthread_cond_clockwait(&upkeep->wake, &upkeep->lock, CLOCK_MONOTONIC, &deadline);
    bool due = !upkeep->stopping;

    pthread_mutex_unlock(&upkeep->lock);
    return due;
}

static void *run(void *argument)
{
    struct upkeep_thread *upkeep = argument;

    while (wait_for_tick(upkeep))
        upkeep_tick(upkeep->store);
    return NULL;
}

int upkeep_thread_start(struct store *store, struct upkeep_thread **out, struct error *err)
{
    struct upkeep_thread *upkeep = mem_alloc(1, sizeof *upkeep, err);

    if (!upkeep)
        return -1;
    *upkeep = (struct upkeep_thread){
        .store = store, .lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    int failure = pthread_create(&upkeep->thread, NULL, run, upkeep);

    if (failure) {
        free(upkeep);
        return error_set_errno(err, failure, "starting the upkeep thread");
    }
    *out = upkeep;
    return 0;
}

void upkeep_thread_stop(struct upkeep_thread *upkeep)
{
    if (!upkeep)
        return;
    upkeep_stop(upkeep->store);
    pthread_mutex_lock(&upkeep->lock);
    upkeep->stopping = true;
    pthread_cond_signal(&upkeep->wake);
    pthread_mutex_unlock(&upkeep->lock);
    pthread_join(upkeep->thread, NULL);
    free(upkeep);
}
