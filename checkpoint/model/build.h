/* From a builder to a model: places every piece and proves that each tensor is whole. */
#ifndef CHECKPOINT_MODEL_BUILD_H
#define CHECKPOINT_MODEL_BUILD_H

#include "base/name_sample.h"
#include "checkpoint/model/builder.h"

/* What building noticed that is no reason to refuse. */
struct model_findings {
    struct name_sample differing;   /* Copies that should be equal are not. */
    struct name_sample split;       /* The layout cuts them into several slices. */
    struct name_sample unsplit;     /* Those of the last whose slices are equal. */
    struct name_sample saved_whole; /* The strategy cuts them, yet its shapes show them whole. */
    struct name_sample uncompared;  /* Two stages hold them, cut in different ways. */
    struct name_sample overlapping; /* Their slices share elements, which digests cannot compare. */
    struct name_sample incremental;
    uint64_t fingerprint; /* See proto/version_record.proto. */
};

struct model_order {
    struct digest identity;
    bool allow_missing_tensors;
};

/* The builder's layout must have been fitted. The caller releases the builder afterwards and can
 * make no other use of it. Files at odds with the layout are ERROR_CONFLICT: "incomplete",
 * "missing_tensors", "layout_mismatch" or "rank_required". */
int model_build(struct model_builder *builder, const struct model_order *order,
                const struct model **out, struct model_findings *findings, struct error *err);

/* `name` is NULL for the main model. `layout` is the digest of a from= layout, or NULL for the
 * committed one. */
struct digest model_identity(const char *version_id, const char *name, const struct digest *layout);

#endif
