/* The formulas of a name map, such as "head_dim or hidden_size / num_attention_heads".
 *
 * A formula is a whole number, a boolean, or text in a small part of Python's syntax: or, and, not,
 * in, comparisons, + - * / %, parentheses, numbers, 'text', true, false, null and names. A division
 * must be exact. A name is an index, a switch, a size or a key of the config, in that order, and a
 * key that the config lacks is null. The work for one formula is bounded. */
#ifndef LAYOUTS_MAPS_FORMULA_H
#define LAYOUTS_MAPS_FORMULA_H

#include "base/json.h"

/* Each object may be NULL. */
struct formula_scope {
    const json_t *counts;    /* Its keys are the indices. */
    const uint64_t *indices; /* Their values, in the same order; NULL for zeros. */
    const json_t *switches;
    const json_t *sizes; /* From names to formulas. */
    const json_t *config;
    bool reverse; /* The value of the name "reverse". */
};

/* Bad syntax is ERROR_BAD_FORMAT. Sets *uses_config if the scope explains a name in no other way.
 */
int formula_check(const json_t *formula, const struct formula_scope *scope, bool *uses_config,
                  struct error *err);

/* These take a checked formula, and fail with "config_mismatch". */
int formula_truth(const json_t *formula, const struct formula_scope *scope, bool *out,
                  struct error *err);
/* The value must be a whole number above 0. */
int formula_length(const json_t *formula, const struct formula_scope *scope, uint64_t *out,
                   struct error *err);

#endif
