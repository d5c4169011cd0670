/* Reads a view's tensors, gathering straight from mapped blobs into the caller's memory.
 * It compiles only the tensor in hand, so its size does not follow the model's. */
#ifndef CHECKPOINT_PLAN_TENSOR_READER_H
#define CHECKPOINT_PLAN_TENSOR_READER_H

#include "checkpoint/plan/inputs.h"
#include "checkpoint/record/file_reader.h"
#include "reshard/program.h"

enum { TENSOR_READER_SLOTS = 16 };

/* The fields are the module's own. */
struct tensor_reader {
    int64_t rank;
    struct named_expr tensor;
    const struct program *program; /* NULL until the tensor is first read. */
    struct arena arena;
    /* Joining columns goes round several slices for each block, and each keeps its blob open. */
    struct file_reader slots[TENSOR_READER_SLOTS];
    struct program_source slot_sources[TENSOR_READER_SLOTS];
    size_t slots_taken;
    /* Bytes [ahead_start, ahead_end) of a tensor that is transposed; NULL for any other. */
    uint8_t *ahead;
    uint64_t ahead_start, ahead_end;
    struct budget *budget;
};

/* Borrows the request's key. Among equal copies, those of `rank` are read; it may be RANK_NONE. */
void tensor_reader_init(struct tensor_reader *reader, const struct view_inputs *inputs,
                        int64_t rank);
/* Accepts a zeroed reader. */
void tensor_reader_release(struct tensor_reader *reader);

/* Turns to a tensor, whose name and expression are borrowed until the next call. */
void tensor_reader_start(struct tensor_reader *reader, const struct named_expr *tensor);
/* The range lies inside the tensor. */
int tensor_reader_read(struct tensor_reader *reader, uint64_t offset, void *out, size_t size,
                       struct error *err);
/* Has the blobs behind a range loaded in the background, and returns how many stored bytes they
 * span. It cannot fail; the read will. */
uint64_t tensor_reader_hint(struct tensor_reader *reader, uint64_t offset, uint64_t size);

/* Refuses, by name and without reading, what a reader could not deliver: copies that differ, and a
 * cut inside a byte. */
int tensor_reader_check(const struct named_expr *tensor, struct error *err);
/* Reads all of one small tensor with a reader of its own. */
int tensor_reader_read_whole(const struct view_inputs *inputs, int64_t rank,
                             const struct named_expr *tensor, void *out, struct error *err);

#endif
