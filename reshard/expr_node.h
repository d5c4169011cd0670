/* What expr.c, which makes expressions, shares with expr_select.c, which selects from them. */
#ifndef RESHARD_EXPR_NODE_H
#define RESHARD_EXPR_NODE_H

#include "reshard/expr.h"

/* Allocates a copy of `node`, with the size that follows from its shape and dtype. */
const struct expr *expr_node_make(struct expr node, struct arena *arena, struct error *err);
/* A constant with the dtype and flags of `like`. */
const struct expr *expr_node_constant(struct tensor like, struct shape shape, const void *data,
                                      struct arena *arena, struct error *err);
/* Takes `groups` runs of `run` indices, `period` apart, from an input that begins with the first
 * and ends with the last. */
const struct expr *expr_node_stride(const struct expr *in, uint32_t axis, uint64_t groups,
                                    uint64_t run, uint64_t period, struct arena *arena,
                                    struct error *err);
/* Sets ERROR_IMPOSSIBLE and returns NULL. */
const struct expr *expr_node_refuse(const char *reason, struct error *err);
bool expr_node_is_array(const struct expr *expr);
/* The first dimension from `dim` on whose length is not 1, or ndim. */
uint32_t expr_node_next_long(struct shape shape, uint32_t dim);

#endif
