/* A lock for each key, so that threads with the same costly job do it one after another, and all
 * but the first find it done. Keys are bytes; only those that are held take memory. */
#ifndef BASE_KEYED_LOCK_H
#define BASE_KEYED_LOCK_H

#include <stddef.h>

#include "base/error.h"

struct keyed_lock;

/* Lives on the holder's stack. The fields are the module's own. */
struct keyed_hold {
    const void *key;
    size_t size;
    struct keyed_hold *next;
};

/* keyed_lock_free accepts NULL. */
int keyed_lock_new(struct keyed_lock **out, struct error *err);
void keyed_lock_free(struct keyed_lock *lock);

/* Waits until nobody else holds the key, which must stay unchanged until the release. */
void keyed_lock_acquire(struct keyed_lock *lock, const void *key, size_t size,
                        struct keyed_hold *hold);
void keyed_lock_release(struct keyed_lock *lock, struct keyed_hold *hold);

#endif
