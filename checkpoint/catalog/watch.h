/* Waiting until a name of a version means another one.
 *
 * All who wait for one name share one look-up in the index. It is repeated after each write of this
 * process that a client was promised, and every WATCH_PERIOD_MS for those of other replicas. */
#ifndef CHECKPOINT_CATALOG_WATCH_H
#define CHECKPOINT_CATALOG_WATCH_H

#include "checkpoint/store.h"

enum { WATCH_PERIOD_MS = 200 };

struct watches;

/* watches_free accepts NULL. */
int watches_new(struct watches **out, struct error *err);
void watches_free(struct watches *watches);

/* Called about every WATCH_PERIOD_MS while the wait lasts. If it fails, so does the wait. */
typedef int watch_check(void *context, struct error *err);

struct watch_request {
    const char *run, *reference;
    const char *known; /* An id, or "" for a name that means no committed version. */
    int64_t wait_ms;
    watch_check *check; /* It is first called before any waiting, and only if that is needed. */
    void *context;
};

/* Returns once the reference means something else than `known`, or after wait_ms. To wait for a
 * version's successor counts as reading it, so that it is still there to make a patch from. */
int watch_wait(struct store *store, const struct watch_request *request, struct error *err);

#endif
