/* A byte plan: a file as a list of segments, each literal bytes or a range of one tensor's bytes.
 * Once it is whole it never changes, and each request reads it with a reader of its own.
 * A read finds its segment by binary search, and has the blobs that follow loaded meanwhile. */
#ifndef CHECKPOINT_PLAN_BYTE_PLAN_H
#define CHECKPOINT_PLAN_BYTE_PLAN_H

#include "checkpoint/plan/tensor_reader.h"

enum {
    READ_BLOCK_SIZE = 512 << 10, /* For reading ahead of a client; it fits a core's cache. */
};

/* A zeroed plan is empty. */
struct byte_plan {
    uint64_t size;
    struct buffer literals; /* Writers append here, then call byte_plan_add_literals. */
    /* The rest is the module's own. */
    struct segment *segments;
    size_t count, capacity;
    size_t literals_placed;
};

void byte_plan_release(struct byte_plan *plan);

/* Makes a segment of what was appended to plan->literals since the last call. */
int byte_plan_add_literals(struct byte_plan *plan, struct error *err);
/* The tensor is borrowed for the plan's life. */
int byte_plan_add_tensor(struct byte_plan *plan, const struct named_expr *tensor, uint64_t offset,
                         uint64_t size, struct error *err);

/* Equal for plans of equal bytes. `origin` names the model or file that its leaves come from. */
struct digest byte_plan_identity(const struct byte_plan *plan, const struct digest *origin);
/* Gives back the room for growth once the plan is whole, and returns the memory that it takes. */
size_t byte_plan_seal(struct byte_plan *plan);

/* A tensor reader, and the segment whose tensor it has in hand. */
struct byte_plan_cursor {
    struct tensor_reader reader;
    size_t segment;
};

/* The fields are the module's own. */
struct byte_plan_reader {
    const struct byte_plan *plan;
    struct byte_plan_cursor reading, ahead;
    uint64_t read_start; /* Of the reads that have followed one another. */
    uint64_t read_end, read_ahead_end, read_ahead_step;
};

/* Borrows the plan, and is otherwise as tensor_reader_init. */
void byte_plan_reader_init(struct byte_plan_reader *reader, const struct byte_plan *plan,
                           const struct view_inputs *inputs, int64_t rank);
/* Accepts a zeroed reader. */
void byte_plan_reader_release(struct byte_plan_reader *reader);
/* The range lies inside the plan. Nothing at or past `horizon` is read ahead. */
int byte_plan_read(struct byte_plan_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                   uint64_t horizon, struct error *err);

#endif
