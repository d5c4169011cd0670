#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/mem.h"

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct pool_job *first, *last;
    bool closing;
    unsigned thread_count;
    pthread_t threads[];
};

/* NULL once the pool is closing and nothing is queued. */
static struct pool_job *next_job(struct pool *pool)
{
    struct pool_job *job;

    pthread_mutex_lock(&pool->lock);
    while (!pool->first && !pool->closing)
        pthread_cond_wait(&pool->changed, &pool->lock);
    job = pool->first;
    if (job)
        pool->first = job->next;
    pthread_mutex_unlock(&pool->lock);
    return job;
}

static void *work(void *pool)
{
    for (struct pool_job *job = next_job(pool); job; job = next_job(pool))
        job->run(job);
    return NULL;
}

int pool_new(unsigned threads, struct pool **out, struct error *err)
{
    struct pool *pool = mem_alloc(1, sizeof *pool + threads * sizeof(pthread_t), err);

    if (!pool)
        return -1;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    for (; pool->thread_count < threads; pool->thread_count++) {
        int number = pthread_create(&pool->threads[pool->thread_count], NULL, work, pool);

        if (number != 0) {
            pool_free(pool);
            return error_set_errno(err, number, "starting a worker thread");
        }
    }
    *out = pool;
    return 0;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void pool_submit(struct pool *pool, struct pool_job *job)
{
    job->next = NULL;
    pthread_mutex_lock(&pool->lock);
    if (pool->first)
        pool->last->next = job;
    else
        pool->first = job;
    pool->last = job;
    pthread_cond_signal(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

unsigned pool_cpu_count(void)
{
    cpu_set_t allowed;

    return sched_getaffinity(0, sizeof allowed, &allowed) < 0 ? 1 : (unsigned)CPU_COUNT(&allowed);
}

void pool_lower_priority(void)
{
    enum { NICENESS = 10 };

    (void)setpriority(PRIO_PROCESS, (id_t)gettid(), NICENESS);
}
