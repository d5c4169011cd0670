/* The distinct cuts of a model. A model has few, however many tensors it has, so each is stored
 * and proven once. */
#ifndef CHECKPOINT_MODEL_PLACEMENTS_H
#define CHECKPOINT_MODEL_PLACEMENTS_H

#include "base/table.h"
#include "checkpoint/model/private.h"

struct placement_holder {
    uint32_t file, slice;
};

struct placement_spec {
    struct shape whole;
    const struct selection *slices; /* Distinct, in normal form, each with a holder. */
    size_t slice_count;
    const struct placement_holder *holders; /* By file. */
    size_t holder_count;
    bool overlapping; /* Slices share elements on purpose. */
    bool spare;       /* Another cut makes up the tensor, so this one need not cover it. */
    bool described;   /* No layout made it. The holders are in any order. */
};

/* A zeroed table is ready once `home` is set. */
struct placement_table {
    struct arena *home; /* Where cuts live. */
    struct arena arena;
    struct table by_key;
    const struct model_placement **placements;
    size_t count, capacity;
    uint64_t *key;
    size_t key_capacity;
};

/* Finds or makes the cut. A hole is ERROR_CONFLICT, "incomplete", and an overlap
 * "layout_mismatch"; `name` and `files` serve their messages. */
int placement_table_get(struct placement_table *table, const struct placement_spec *spec,
                        const char *name, const struct model_file *files,
                        const struct model_placement **out, struct error *err);
void placement_table_release(struct placement_table *table);

#endif
