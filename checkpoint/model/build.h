/* From a draft to a model: places every piece and proves that each tensor is whole. */
#ifndef CHECKPOINT_MODEL_BUILD_H
#define CHECKPOINT_MODEL_BUILD_H

#include "checkpoint/model/builder.h"

enum { TALLY_NAMES = 3 };

/* How many tensors something is true of, and the first few. The names are the model's. */
struct tally {
    size_t count;
    const char *names[TALLY_NAMES];
};

/* Counts one more. The name is borrowed. */
void tally_add(struct tally *tally, const char *name);
/* Writes "'a', 'b', 'c' and 4 more", shortened to fit, and returns `text`. */
const char *tally_text(const struct tally *tally, char *text, size_t size);

/* What building noticed that is no reason to refuse. */
struct model_findings {
    struct tally differing;   /* Copies that should be equal are not. */
    struct tally split;       /* The layout cuts them into several slices. */
    struct tally unsplit;     /* Those of the last whose slices are equal. */
    struct tally saved_whole; /* The strategy cuts them, yet its shapes show them whole. */
    struct tally uncompared;  /* Two stages hold them, cut in different ways. */
    struct tally overlapping; /* Their slices share elements, which digests cannot compare. */
    struct tally incremental;
    uint64_t fingerprint; /* See proto/version_record.proto. */
};

struct model_order {
    struct digest identity;
    bool allow_missing_tensors;
};

/* The draft's layout must have been fitted. The caller releases the draft afterwards and can make
 * no other use of it. Files at odds with the layout are ERROR_CONFLICT: "incomplete",
 * "missing_tensors", "layout_mismatch" or "rank_required". */
int model_build(struct draft *draft, const struct model_order *order, const struct model **out,
                struct model_findings *findings, struct error *err);

/* Makes model_open refuse the model unless from= is given. Call it before the model is shared. */
void model_mark_undecided(const struct model *model);

/* `layout` is the digest of a from= layout, or NULL for the committed one. */
struct digest model_identity(const char *version_id, const struct digest *layout);

#endif
