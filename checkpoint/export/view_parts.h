/* The inside of a view, for the modules of this folder that open or describe one. */
#ifndef CHECKPOINT_EXPORT_VIEW_PARTS_H
#define CHECKPOINT_EXPORT_VIEW_PARTS_H

#include "checkpoint/export/checked_blocks.h"
#include "checkpoint/export/file_set.h"
#include "checkpoint/export/view.h"

struct view {
    struct view_info info;
    struct view_inputs inputs;
    const struct file_set
        *folder; /* NULL unless the view is a tar or a file of the hub's folder. */
    const struct byte_source *source;
    struct byte_reader *reader;
    struct checked_blocks checked; /* Zeroed unless view_add_checksums was called. */
};

/* A view with its inputs and no source yet. */
int view_new(struct version *version, const struct view_request *request, struct view **out,
             struct error *err);
/* Opens the reader and fills in the info, once the view has its source. A NULL name is a failure
 * that is already in `err`. */
int view_finish(struct view *view, const char *file_name, struct error *err);

#endif
