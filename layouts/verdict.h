/* Whether a layout applies to a model. One that does not would pass a whole tensor off as a share,
 * or cut it along another axis than was meant, with nothing else to show for it. */
#ifndef LAYOUTS_VERDICT_H
#define LAYOUTS_VERDICT_H

#include "layouts/layout.h"

struct layout_tensor {
    struct tensor tensor;        /* Whole, and under the name that the layout sees. */
    const struct tensor *weight; /* As in layout_share. */
};

struct layout_verdict {
    struct error refusal;         /* ERROR_IMPOSSIBLE, with the way out; or CODE_NONE. */
    const char **unmatched_rules; /* The patterns of the rules that match nothing. */
    size_t unmatched_count;
};

/* Judges all of a model's tensors, in time that is linear in them and the rules. *out lives in the
 * arena. A refusal is a verdict and no failure. These are refused:
 *
 * 1. A layout that would cut or place something, and whose rules or entries match no tensor.
 * 2. A rule whose tensors all go to earlier rules, of which one cuts or places otherwise. A rule
 *    with a wider pattern than that one is only there for the rest, and is not refused.
 * 3. A rule that matches nothing, beside a tensor that it could cut and that no rule takes.
 * 4. A pattern for layers that matches nothing, beside a tensor with a number in its name.
 *
 * A layout of one rank always applies. */
int layout_judge(const struct layout *layout, const struct layout_tensor *tensors, size_t count,
                 struct arena *arena, struct layout_verdict *out, struct error *err);

#endif
