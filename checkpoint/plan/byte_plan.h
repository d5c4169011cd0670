/* A byte plan: a file as a list of segments, each literal bytes or a run of one output's bytes.
 * A read finds its segment by binary search, and has the blobs that follow loaded meanwhile. */
#ifndef CHECKPOINT_PLAN_BYTE_PLAN_H
#define CHECKPOINT_PLAN_BYTE_PLAN_H

#include "checkpoint/plan/output_reader.h"

enum {
    READ_BLOCK_SIZE = 512 << 10, /* For reading ahead of a client; it fits a core's cache. */
    READ_BUDGET_WAIT_MS = 10000,
};

struct segment {
    uint64_t start;              /* In the file. It ends where the next one starts. */
    const struct output *output; /* NULL for literal bytes. */
    uint64_t offset;             /* In the output, or in the plan's literals. */
};

struct byte_plan {
    uint64_t size;
    struct buffer literals; /* Writers append here, then call byte_plan_add_literals. */
    struct output_reader reader;
    /* The rest is the module's own. */
    struct segment *segments;
    size_t count, capacity;
    size_t literals_placed;
    struct output_reader read_ahead; /* Runs ahead of `reader`. */
    uint64_t read_end, read_ahead_end, read_ahead_step;
};

void byte_plan_init(struct byte_plan *plan, struct output_origin origin);
/* Accepts a zeroed plan. */
void byte_plan_release(struct byte_plan *plan);

/* Makes a segment of what was appended to plan->literals since the last call. */
int byte_plan_add_literals(struct byte_plan *plan, struct error *err);
/* The output is borrowed for the plan's life. */
int byte_plan_add_output(struct byte_plan *plan, const struct output *output, uint64_t offset,
                         uint64_t size, struct error *err);

/* Adds whatever decides the plan's bytes, given its model or file. */
void byte_plan_hash(const struct byte_plan *plan, struct hasher *hasher);
/* The heap memory that it holds. */
size_t byte_plan_memory(const struct byte_plan *plan);

/* The range lies inside the plan. Nothing at or past `horizon` is read ahead. */
int byte_plan_read(struct byte_plan *plan, uint64_t offset, uint8_t *out, size_t size,
                   uint64_t horizon, struct error *err);

#endif
