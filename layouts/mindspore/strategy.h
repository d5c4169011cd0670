/* MindSpore strategy files: telling them from other files, merging them and writing them. */
#ifndef LAYOUTS_MINDSPORE_STRATEGY_H
#define LAYOUTS_MINDSPORE_STRATEGY_H

#include "layouts/layout.h"

enum strategy_file_kind {
    STRATEGY_FILE_NONE,
    STRATEGY_FILE_STRATEGY, /* Protobuf, or JSON with "parallel_layout_item". */
    STRATEGY_FILE_GROUP,    /* Group info: it lists ranks and places no tensor. */
};

/* Tells a whole file by its content. Fails only for lack of memory. */
int strategy_identify(struct bytes body, enum strategy_file_kind *out, struct error *err);

struct strategy_file {
    const char *path; /* For messages, and to tell a pipeline-only job's stages apart. */
    struct bytes body;
};

/* Merges per-stage or per-rank files, in any order, into one layout. Files that are no strategy
 * are passed over unless they are named *.ckpt and are no group file either, so the members of a
 * tar can be given as they are. Equal bodies are parsed once. No strategy at all, a missing stage
 * and files that contradict each other are ERROR_BAD_FORMAT. */
int strategy_merge(const struct strategy_file *files, size_t count, struct layout **out,
                   struct error *err);

enum strategy_form { STRATEGY_PROTOBUF, STRATEGY_JSON };

/* Appends one merged strategy file. ERROR_IMPOSSIBLE if the layout is no LAYOUT_STRATEGY or the
 * form cannot express it. */
int strategy_write(const struct layout *layout, enum strategy_form form, struct buffer *out,
                   struct error *err);

#endif
