#include "base/ticker.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/mem.h"

struct ticker {
    int64_t pause_ms;
    void (*tick)(void *context);
    void *context;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool stopping;
};

/* False once the ticker is to stop. */
static bool await_tick(struct ticker *ticker)
{
    int64_t deadline = clock_steady_ms() + ticker->pause_ms;
    bool due;

    pthread_mutex_lock(&ticker->lock);
    while (!ticker->stopping && clock_wait_until(&ticker->wake, &ticker->lock, deadline))
        continue;
    due = !ticker->stopping;
    pthread_mutex_unlock(&ticker->lock);
    return due;
}

static void *run(void *argument)
{
    struct ticker *ticker = argument;

    while (await_tick(ticker))
        ticker->tick(ticker->context);
    return NULL;
}

int ticker_start(int64_t pause_ms, void (*tick)(void *context), void *context, struct ticker **out,
                 struct error *err)
{
    struct ticker *ticker = mem_alloc(1, sizeof *ticker, err);
    int number;

    if (!ticker)
        return -1;
    *ticker = (struct ticker){.pause_ms = pause_ms,
                              .tick = tick,
                              .context = context,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .wake = PTHREAD_COND_INITIALIZER};
    number = pthread_create(&ticker->thread, NULL, run, ticker);
    if (number != 0) {
        free(ticker);
        return error_set_errno(err, number, "starting a background thread");
    }
    *out = ticker;
    return 0;
}

void ticker_stop(struct ticker *ticker)
{
    if (!ticker)
        return;
    pthread_mutex_lock(&ticker->lock);
    ticker->stopping = true;
    pthread_cond_signal(&ticker->wake);
    pthread_mutex_unlock(&ticker->lock);
    pthread_join(ticker->thread, NULL);
    free(ticker);
}
