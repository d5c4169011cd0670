/* From a builder to a model: places every piece and proves that each tensor is whole. */
#ifndef CHECKPOINT_MODEL_BUILD_H
#define CHECKPOINT_MODEL_BUILD_H

#include "base/name_sample.h"
#include "checkpoint/model/builder.h"

/* What building noticed. Commit and the views draw the consequences. */
struct model_findings {
    struct name_sample differing;   /* Copies that should be equal are not. */
    struct name_sample split;       /* The layout cuts them into several slices. */
    struct name_sample repeating;   /* Those of the last whose slices repeat each other. */
    struct name_sample unsplit;     /* Those of the last that were read, and are no constant. */
    struct name_sample saved_whole; /* The strategy cuts them, yet its shapes show them whole. */
    struct name_sample unmerged;    /* See struct model_tensor. */
    struct name_sample unread;      /* Only their bytes can tell, and those could not be read. */
    struct name_sample incremental;
    bool bytes_differ;    /* Some of `differing` showed only when they were read. */
    uint64_t fingerprint; /* See proto/version_record.proto. */
};

/* What to do about the questions that only the pieces' bytes can answer. */
enum model_reading {
    MODEL_READ,         /* Read them, unless they are encrypted and there is no key. */
    MODEL_READ_BEFORE,  /* Commit read them. */
    MODEL_READ_NOTHING, /* The bytes are not stored, as in the dry run of a PUT. */
};

/* Everything is borrowed. */
struct model_options {
    struct digest identity;
    struct store *store;
    const struct file_row *rows; /* The version's whole files. */
    size_t row_count;
    enum model_reading reading;
    struct bytes key; /* Empty, or one that opens every file. */
    bool allow_missing_tensors, allow_equal_slices;
    /* The fingerprint will be compared with the commit's, which placed each tensor on its own. So a
     * tensor may take the cut of an earlier one like it. */
    bool proven;
    bool of_format_1; /* It keeps its reading wherever its pieces do not show that to be wrong. */
};

/* The builder's layout must have been fitted. The caller releases the builder afterwards and can
 * make no other use of it. Files at odds with the layout are ERROR_CONFLICT: "incomplete",
 * "missing_tensors", "layout_mismatch" or "rank_required". */
int model_build(struct model_builder *builder, const struct model_options *options,
                const struct model **out, struct model_findings *findings, struct error *err);

/* `name` is NULL for the main model. `layout` is the digest of a from= layout, or NULL for the
 * committed one. */
struct digest model_identity(const char *version_id, const char *name, const struct digest *layout);

#endif
