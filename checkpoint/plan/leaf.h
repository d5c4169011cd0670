/* The leaves of a view's expressions: where a stored tensor's bytes lie. */
#ifndef CHECKPOINT_PLAN_LEAF_H
#define CHECKPOINT_PLAN_LEAF_H

#include "checkpoint/model/model.h"
#include "reshard/program.h"

struct leaf {
    /* Both are NULL when a file is converted on its own. */
    const struct model *model;
    const struct model_tensor *source;
    /* If piece.file is set, the leaf is that one piece. Otherwise it is the source's whole tensor.
     */
    struct model_piece piece;
    const char *name; /* The piece's, when a file is converted on its own. */
    /* For a piece that is one rank's slice, where it lies in the source; else NULL. */
    const struct selection *place;
    bool unsettled; /* Its copies differ, and no replicas= says which to take. */
};

/* An expression of a copy of the leaf. `stored` describes its bytes, and is borrowed. */
const struct expr *leaf_expr(struct leaf leaf, const struct tensor *stored, struct arena *arena,
                             struct error *err);
/* Strings, single values and opaque tensors are never gathered. If `in` is all of such a tensor,
 * this gives the one copy that `rank` gets, which may be RANK_NONE. Otherwise it gives `in`. */
const struct expr *leaf_choose_copy(const struct expr *in, int64_t rank, struct arena *arena,
                                    struct error *err);
/* The leaf of an expression's first part; NULL for a constant. */
const struct leaf *leaf_first(const struct expr *expr);

/* The piece that holds one of the leaf's slices, preferably the copy of `rank`. */
struct model_piece leaf_piece(const struct leaf *leaf, size_t slice, int64_t rank);
/* Whether slice 0 is all of it. */
bool leaf_is_one_piece(const struct leaf *leaf);

/* A program_slices, and an expr_leaf_hash that tells apart the leaves of one model or file. */
int leaf_slices(const void *handle, struct arena *arena, struct program_storage *out,
                struct error *err);
void leaf_hash(const void *leaf, struct hasher *hasher);

#endif
