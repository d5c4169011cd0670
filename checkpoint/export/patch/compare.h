/* Compares the tensors of two views on a few threads, each with one buffer from the budget.
 * What changed goes to scratch files, as the records of reshard/sparse.h. */
#ifndef CHECKPOINT_EXPORT_PATCH_COMPARE_H
#define CHECKPOINT_EXPORT_PATCH_COMPARE_H

#include "checkpoint/export/byte_source.h"
#include "checkpoint/plan/tensor_set.h"
#include "storage/scratch_file.h"

enum {
    PATCH_THREADS = 4,
    PATCH_BLOCK_SIZE = 256 << 10, /* The manual states it, since a patch's CRCs depend on it. */
};

/* One of the two views. */
struct patch_side {
    const struct view_inputs *inputs;
    const struct tensor_set *set;
    const struct byte_source *bytes; /* Of the set's tensors, end to end. */
};

enum patch_form { PATCH_UNCHANGED, PATCH_SPARSE, PATCH_WHOLE };

/* One tensor of the new view. */
struct patch_tensor {
    const struct named_expr *now;
    const struct expr *before;  /* NULL unless the old view has it with the same type and shape. */
    uint64_t now_at, before_at; /* In the sides' bytes. */

    /* patch_compare sets the form, and for PATCH_SPARSE the rest. */
    enum patch_form form;
    uint64_t count;
    const struct scratch_file *file;
    uint64_t records_at;
    uint8_t stored_gap_size, gap_size; /* In a record, and the least that will do. */
    uint32_t crc; /* Of the new tensor's blocks that have a change, one after another. */
};

/* The tensors are in the order of their bytes. The caller closes `files`, even after a failure. */
int patch_compare(const struct patch_side *now, const struct patch_side *before,
                  struct patch_tensor *tensors, size_t count,
                  struct scratch_file *files[PATCH_THREADS], struct error *err);

#endif
