/* What is worked out about a commit after it was published: the statistics of its models, and its
 * inventory (checkpoint/catalog/inventory.h). Each call is one transaction. Nothing is written for
 * a version that was deleted, and what a power cut loses is worked out again. */
#ifndef STORAGE_INDEX_INVENTORIES_H
#define STORAGE_INDEX_INVENTORIES_H

#include "base/digest.h"
#include "storage/index/versions.h"

int index_stats_find(struct index *index, int64_t version, const struct digest *model,
                     struct buffer *out, bool *found, struct error *err);
int index_stats_put(struct index *index, int64_t version, const struct digest *model,
                    struct bytes body, struct error *err);

struct inventory_row {
    int64_t version;
    struct bytes body;
    struct bytes norms; /* Of its weights (checkpoint/catalog/weight_norms.h), or empty. */
    int64_t nan_count;  /* -1 if no statistics may be stored. */
    bool weightless;
};

int index_inventory_put(struct index *index, const struct inventory_row *row, struct error *err);
/* The newest commit below row number `below` that has no inventory; out->seq is 0 if there is none.
 * `run` is NULL for any run. */
int index_inventory_next(struct index *index, const char *run, int64_t below,
                         struct version_row *out, struct error *err);

/* The commits of format 1 that have no tensors, and may or may not have unread weights. */
int index_weightless_unknown(struct index *index, struct arena *arena, struct version_row **rows,
                             size_t *count, struct error *err);
int index_weightless_put(struct index *index, int64_t version, bool weightless, struct error *err);

#endif
