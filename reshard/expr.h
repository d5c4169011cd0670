/* An expression says how a tensor is computed from stored tensors. It does no I/O and never
 * changes, so threads and other expressions may share it.
 *
 * The functions that make one push selections and casts down to the leaves, so every expression
 * is a tree of concatenations, reshapes, strides and transposes whose ends are constants and parts.
 * A part is cast(select(stored)), where the cast and the selection may be absent, and one gather
 * reads it.
 * A new operation needs a rule here for how a selection passes through it, and one in program.c.
 *
 * Each of those functions returns an expression in the arena, which borrows its arguments, or NULL
 * with `err` set. A NULL input is a failure that is already in `err`, so calls may be nested.
 * A result that is no whole number of bytes is ERROR_IMPOSSIBLE. The caller adds the tensor's
 * name to the message. */
#ifndef RESHARD_EXPR_H
#define RESHARD_EXPR_H

#include "base/digest.h"
#include "reshard/selection.h"

enum expr_op {
    EXPR_STORED,
    EXPR_CONSTANT,
    EXPR_SELECT,
    EXPR_CAST,
    EXPR_RESHAPE,
    EXPR_CONCAT,
    EXPR_STRIDE,
    EXPR_TRANSPOSE,
};

struct expr {
    enum expr_op op;
    uint32_t axis;      /* Of EXPR_CONCAT and EXPR_STRIDE. */
    struct tensor type; /* Of the result. It has no name, and never TENSOR_WIDE_BF16. */
    union {
        struct { /* EXPR_STORED */
            const struct tensor *stored;
            const void *leaf;
        };
        const void *constant; /* NULL for zeros. */
        struct {              /* The operations with one input. */
            const struct expr *input;
            struct selection selection; /* Of EXPR_SELECT. */
            uint64_t period;            /* Of EXPR_STRIDE. */
        };
        struct { /* EXPR_CONCAT */
            const struct expr *const *inputs;
            size_t input_count;
            const struct expr *const *parts; /* Those of all inputs, in order. */
            size_t part_count;
        };
    };
    uint64_t groups; /* Of EXPR_CONCAT and EXPR_STRIDE: how many lie along the axis. */
};

/* `leaf` is whatever the caller needs to find the bytes, so leaves may come from any model. */
const struct expr *expr_stored(const struct tensor *stored, const void *leaf, struct arena *arena,
                               struct error *err);
/* `data` is NULL for zeros. The shape is copied. */
const struct expr *expr_constant(enum dtype dtype, struct shape shape, const void *data,
                                 struct arena *arena, struct error *err);
/* Indices past the end of a dimension give zeros. Strings and opaque tensors are refused.
 * The selection is copied. */
const struct expr *expr_select(const struct expr *in, struct selection wanted, struct arena *arena,
                               struct error *err);
/* The types are equal or both castable. A part is cast at most once: a second cast is refused,
 * because one gather could not round twice. */
const struct expr *expr_cast(const struct expr *in, enum dtype dtype, struct arena *arena,
                             struct error *err);
/* Adds or drops dimensions of length 1; any other change is refused. The shape is copied. */
const struct expr *expr_reshape(const struct expr *in, struct shape shape, struct arena *arena,
                                struct error *err);
/* Joins at least one input along `axis`, and refuses them unless all else about their types is
 * equal. The list is copied. */
const struct expr *expr_concat(const struct expr *const *inputs, size_t count, uint32_t axis,
                               struct arena *arena, struct error *err);
/* The same in `groups` turns, each of which takes the next equal share of every input. With as many
 * groups as each input has rows, their rows alternate. Its size does not grow with the groups. */
const struct expr *expr_interleave(const struct expr *const *inputs, size_t count, uint32_t axis,
                                   uint64_t groups, struct arena *arena, struct error *err);
/* A selection of one range of `axis`, and all of the other dimensions. */
const struct expr *expr_range(const struct expr *in, uint32_t axis, struct interval range,
                              struct arena *arena, struct error *err);
/* Undoes expr_interleave for one input: `axis` is `groups` equal groups, and this takes `share` of
 * each. The share lies inside a group. */
const struct expr *expr_stride(const struct expr *in, uint32_t axis, uint64_t groups,
                               struct interval share, struct arena *arena, struct error *err);
/* Swaps the last two dimensions. Elements of less than a byte are refused. */
const struct expr *expr_transpose(const struct expr *in, struct arena *arena, struct error *err);

/* How many times a concatenation goes round its inputs in row-major order, or how many runs a
 * stride takes; at least 1. */
uint64_t expr_concat_rounds(const struct expr *concat);

struct expr_part {
    const void *leaf;
    const struct tensor *stored;
    const struct selection *selection; /* NULL for all of it. */
    enum dtype dtype;                  /* After the cast, if there is one. */
};

/* The parts that an expression reads, in order. A constant has none. */
size_t expr_part_count(const struct expr *expr);
struct expr_part expr_part_at(const struct expr *expr, size_t index);

/* Adds whatever tells the leaf's bytes from those of any other. */
typedef void expr_leaf_hash(const void *leaf, struct hasher *hasher);

/* Adds whatever decides the bytes. ETags are made of this, so what it adds for an expression
 * must never change. */
void expr_hash(const struct expr *expr, expr_leaf_hash *hash_leaf, struct hasher *hasher);

/* One tensor of a view. */
struct named_expr {
    const char *name;
    const struct expr *expr;
};

/* The expression's type, with the name. */
struct tensor named_expr_tensor(const struct named_expr *named);
/* Sorts by name, bytewise. */
void named_expr_sort(struct named_expr *list, size_t count);

#endif
