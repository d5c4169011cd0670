/* A fixed set of threads that run jobs in the order given.
 * The caller owns each job, so submitting cannot fail; whoever submits bounds its own backlog. */
#ifndef BASE_POOL_H
#define BASE_POOL_H

#include "base/error.h"

struct pool;

/* Make it the first member of a larger struct. `run` may free the job. */
struct pool_job {
    void (*run)(struct pool_job *job);
    struct pool_job *next; /* The pool's own. */
};

int pool_new(unsigned threads, struct pool **out, struct error *err);
/* Runs what is queued, then ends the threads. Accepts NULL. */
void pool_free(struct pool *pool);
void pool_submit(struct pool *pool, struct pool_job *job);

/* The processors that this process may run on. */
unsigned pool_cpu_count(void);
/* Gives the calling thread the priority of background work, for good. */
void pool_lower_priority(void);

#endif
