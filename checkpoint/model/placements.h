/* The distinct cuts of a model. A model has few, however many tensors it has, so each is stored
 * and proven once. */
#ifndef CHECKPOINT_MODEL_PLACEMENTS_H
#define CHECKPOINT_MODEL_PLACEMENTS_H

#include "base/table.h"
#include "checkpoint/model/private.h"

struct cut_holder {
    uint32_t file, slice;
};

struct cut_spec {
    struct shape whole;
    const struct selection *slices; /* Distinct, in normal form, each with a holder. */
    size_t slice_count;
    const struct cut_holder *holders; /* By file. */
    size_t holder_count;
    bool overlapping; /* Slices share elements on purpose. */
    bool spare;       /* Another cut makes up the tensor, so this one need not cover it. */
};

/* A zeroed table is ready once `home` is set. */
struct cut_table {
    struct arena *home; /* Where cuts live. */
    struct arena arena;
    struct table by_key;
    const struct model_cut **cuts;
    size_t count, capacity;
    uint64_t *key;
    size_t key_capacity;
};

/* Finds or makes the cut. A hole is ERROR_CONFLICT, "incomplete", and an overlap
 * "layout_mismatch"; `name` and `files` serve their messages. */
int cut_table_get(struct cut_table *table, const struct cut_spec *spec, const char *name,
                  const struct model_file *files, const struct model_cut **out, struct error *err);
void cut_table_release(struct cut_table *table);

#endif
