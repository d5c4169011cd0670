/* One tensor as a view delivers it, and where its bytes come from. */
#ifndef CHECKPOINT_PLAN_OUTPUT_H
#define CHECKPOINT_PLAN_OUTPUT_H

#include "checkpoint/model/model.h"

/* Some elements of one stored tensor. */
struct output_part {
    const struct model_tensor *source; /* NULL when a file is converted on its own. */
    /* What is read: the source's whole tensor or, if piece.file is set, that one piece. */
    const struct tensor *stored;
    struct model_piece piece;
    const struct selection *selection; /* Of `stored`; NULL for all of it. */
    /* For a piece that is one rank's slice, where it lies in the source; else NULL. */
    const struct selection *place;
    bool unsettled; /* Its copies differ, and no replicas= says which to take. */
};

struct output {
    struct tensor tensor; /* With its final name, type and size. */
    const struct output_part *parts;
    size_t part_count;
    uint64_t rounds;      /* How the parts interleave; see struct engine_tensor. */
    const void *constant; /* The bytes, if there are no parts. */
};

/* The tensor's elements at `selection`, which is NULL for all, as rank `rank` gets them. A string
 * or a single value is one rank's copy; `rank` may be RANK_NONE. */
int output_part_init(const struct model *model, const struct model_tensor *source,
                     const struct selection *selection, int64_t rank, struct arena *arena,
                     struct output_part *out, struct error *err);

/* The type that `stored` has under dtype=`cast`, which may be DTYPE_NONE. */
enum dtype output_dtype(const struct tensor *stored, enum dtype cast);

/* An output of that one part, which is copied into the arena. The name is borrowed. */
int output_init(const char *name, const struct output_part *part, enum dtype dtype,
                struct arena *arena, struct output *out, struct error *err);

/* Adds whatever decides the output's bytes, given its model or file. */
void output_hash(const struct output *output, struct hasher *hasher);

#endif
