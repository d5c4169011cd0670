/* Decoded models, kept by identity within a bound on their memory. Threads may share the cache.
 * The newest model stays even if it alone is past the bound, or it would be built per request. */
#ifndef CHECKPOINT_MODEL_CACHE_H
#define CHECKPOINT_MODEL_CACHE_H

#include <stddef.h>
#include <stdint.h>

#include "base/digest.h"
#include "base/error.h"

struct model;
struct model_cache;

/* `limit` is in bytes; 0 picks the default. model_cache_free accepts NULL. */
int model_cache_new(size_t limit, struct model_cache **out, struct error *err);
void model_cache_free(struct model_cache *cache);

typedef int model_load_fn(void *context, const struct model **out, struct error *err);

/* Gives a new reference to the model, calling `load` if the cache lacks it. Callers that arrive
 * meanwhile wait and share that call's outcome. A failure is not remembered. */
int model_cache_get(struct model_cache *cache, const struct digest *identity, model_load_fn *load,
                    void *context, const struct model **out, struct error *err);
/* Keeps a reference to a model that the caller built, under the model's identity. */
void model_cache_put(struct model_cache *cache, const struct model *model);

/* Lets one thread at a time prove a version, so that the ranks of a job, committing together, do
 * not each build its model. The turn lives on the caller's stack. */
struct model_turn {
    int64_t version;
    struct model_turn *next;
};

void model_cache_begin_turn(struct model_cache *cache, int64_t version, struct model_turn *turn);
void model_cache_end_turn(struct model_cache *cache, struct model_turn *turn);

#endif
