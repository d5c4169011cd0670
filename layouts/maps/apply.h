/* Applies a name map's rules to the whole tensors of a model. It does no I/O.
 *
 * 1. Every element of a tensor that a rule takes is in the result, but for rows that the rule calls
 *    padding and tensors that it drops.
 * 2. Optimizer state with no rule of its own moves as its weight does.
 * 3. What lies beside a weight that moves, such as a bias or a scale, needs a rule of its own. */
#ifndef LAYOUTS_MAPS_APPLY_H
#define LAYOUTS_MAPS_APPLY_H

#include "layouts/maps/rules.h"
#include "reshard/expr.h"

struct map_request {
    const struct map_rules *map;
    const json_t *config;   /* NULL if the map uses none. */
    const json_t *switches; /* A value for each of the map's. */
    /* All of the model's. One with no expression was filtered out: only its name counts. */
    const struct named_expr *tensors;
    size_t count;
    const char *const *excluded; /* Patterns of names that the model may lack. */
    size_t excluded_count;
    bool lenient; /* A tensor that would be refused is left out. */
};

struct map_order {
    const char *name;  /* As a rule spells it. */
    const char *order; /* See packing_order. */
};

/* It lives in the arena, and borrows from the map and from the request's tensors. */
struct map_result {
    const struct named_expr *tensors; /* In no order. */
    const char *const *weights; /* For each, the new name of the weight it is state of, or NULL. */
    size_t count;
    const struct map_order *orders; /* Of the fused and the transposed tensors, on both sides. */
    size_t order_count;
    const char *const *unused; /* The first name of each rule that took nothing. */
    size_t unused_count;
};

/* A map that does not fit is ERROR_IMPOSSIBLE, or "name_clash", and names the tensor. */
int map_apply(const struct map_request *request, struct arena *arena, struct map_result *out,
              struct error *err);

#endif
