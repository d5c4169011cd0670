#include "base/keyed_lock.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "base/mem.h"

struct keyed_lock {
    pthread_mutex_t mutex;
    pthread_cond_t released;
    struct keyed_hold *holds; /* At most one for each thread. */
};

int keyed_lock_new(struct keyed_lock **out, struct error *err)
{
    struct keyed_lock *lock = mem_alloc(1, sizeof *lock, err);

    if (!lock)
        return -1;
    pthread_mutex_init(&lock->mutex, NULL);
    pthread_cond_init(&lock->released, NULL);
    *out = lock;
    return 0;
}

void keyed_lock_free(struct keyed_lock *lock)
{
    if (!lock)
        return;
    pthread_cond_destroy(&lock->released);
    pthread_mutex_destroy(&lock->mutex);
    free(lock);
}

static bool is_held(const struct keyed_lock *lock, const void *key, size_t size)
{
    const struct keyed_hold *hold = lock->holds;

    while (hold && (hold->size != size || memcmp(hold->key, key, size) != 0))
        hold = hold->next;
    return hold != NULL;
}

void keyed_lock_acquire(struct keyed_lock *lock, const void *key, size_t size,
                        struct keyed_hold *hold)
{
    pthread_mutex_lock(&lock->mutex);
    while (is_held(lock, key, size))
        pthread_cond_wait(&lock->released, &lock->mutex);
    *hold = (struct keyed_hold){key, size, lock->holds};
    lock->holds = hold;
    pthread_mutex_unlock(&lock->mutex);
}

void keyed_lock_release(struct keyed_lock *lock, struct keyed_hold *hold)
{
    struct keyed_hold **link = &lock->holds;

    pthread_mutex_lock(&lock->mutex);
    while (*link != hold)
        link = &(*link)->next;
    *link = hold->next;
    pthread_cond_broadcast(&lock->released);
    pthread_mutex_unlock(&lock->mutex);
}
