/* Finds the rule that takes each tensor of a model, and checks the indices against their counts. */
#ifndef LAYOUTS_MAPS_MATCHING_H
#define LAYOUTS_MAPS_MATCHING_H

#include "base/role.h"
#include "layouts/maps/apply.h"

struct matching {
    const struct map_request *request;
    struct formula_scope scope;
    struct table names;                   /* From a stored name to its place in the request. */
    uint64_t counts[PATTERN_INDICES_MAX]; /* 0 until a rule with that index takes a tensor. */
    bool *seen[PATTERN_INDICES_MAX];      /* For each value, whether some tensor has it. */
    struct arena arena;
};

/* It points into itself, so it must stay in place. */
struct rule_match {
    const struct map_source *source; /* NULL if no rule takes the tensor. */
    struct pattern_match match;
    struct formula_scope scope; /* With the match's indices. */
    struct role role;
    bool follows; /* The rule is that of `weight`, whose state the tensor is. */
    char weight[ROLE_NAME_SIZE];
};

/* Refuses a config or a switch that the map does. Whatever the outcome, the caller ends the
 * matching with matching_release. */
int matching_init(struct matching *matching, const struct map_request *request, struct error *err);
void matching_release(struct matching *matching);

/* An index past its count is refused. */
int matching_find(struct matching *matching, const char *name, struct rule_match *out,
                  struct error *err);
/* After the last tensor: each value of each index that is in use must have been found. */
int matching_check_counts(const struct matching *matching, struct error *err);

#endif
