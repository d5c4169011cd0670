/* For a map with "missing": "refuse": proves that the model has every tensor that the rules ask
 * for. Several rules may read the same tensor from other spellings, so tensors are told by the
 * names that stand under "to" in the document, whichever way the map runs. */
#ifndef LAYOUTS_MAPS_COMPLETENESS_H
#define LAYOUTS_MAPS_COMPLETENESS_H

#include "layouts/maps/matching.h"

/* The caller ends a zeroed one with completeness_release. */
struct completeness {
    struct table found;
    struct arena arena; /* Of the keys. */
    struct buffer name;
    uint64_t steps;
};

/* Takes the match of each tensor, also of one that the filters leave out. */
int completeness_note(struct completeness *completeness, const struct matching *matching,
                      const struct rule_match *found, struct error *err);
/* After the last tensor. A model that is nothing but optimizer state passes. */
int completeness_check(struct completeness *completeness, const struct matching *matching,
                       struct error *err);
void completeness_release(struct completeness *completeness);

#endif
