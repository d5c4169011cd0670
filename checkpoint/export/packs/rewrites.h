/* The files that describe weights, as they must read once the request has converted those. Each
 * function adds one to the folder, with its uploaded bytes if they still fit. */
#ifndef CHECKPOINT_EXPORT_PACKS_REWRITES_H
#define CHECKPOINT_EXPORT_PACKS_REWRITES_H

#include "checkpoint/export/file_set.h"

/* A config.json, which states the dtype of a cast. `path` is as for file_set_add. */
int rewrites_add_config(struct file_set *folder, const char *path, const struct file_row *file,
                        struct error *err);

/* What the indexes and layouts of one folder mean for its other files. The caller releases the
 * table. */
struct rewrite_notes {
    /* The new paths of the files that lose every tensor, and that their index or metadata therefore
     * no longer names. A commit would take them for no part of the model. */
    struct table emptied;
    bool has_strategy; /* A strategy is never rewritten, so the caller must check that it fits. */
};

/* The next two need the contents, and borrow the row's path. */

/* A USE_INDEX file, which gets the new names of the tensors and of their files. */
int rewrites_add_index(struct file_set *folder, const struct file_row *file,
                       struct rewrite_notes *notes, struct error *err);
/* A USE_LAYOUT file. MindFormers' metadata gets the new names and types, and is refused for .ckpt
 * files. */
int rewrites_add_layout(struct file_set *folder, const struct file_row *file,
                        struct rewrite_notes *notes, struct error *err);

/* The path with the extension of format= in place of the other's, if that is given. */
const char *rewrites_converted_path(struct file_set *folder, const char *path, struct error *err);

#endif
