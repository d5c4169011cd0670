/* The inside of a view, for the modules of this folder that open or describe one. */
#ifndef CHECKPOINT_EXPORT_VIEW_PARTS_H
#define CHECKPOINT_EXPORT_VIEW_PARTS_H

#include "checkpoint/export/file_set.h"
#include "checkpoint/export/view.h"

struct view {
    struct view_info info;
    struct view_inputs inputs;
    struct file_set folder; /* Empty unless the view is a tar or a file of the hub's folder. */
    struct byte_source *content;
};

/* A view with its recipe and no content yet. */
int view_new(struct version *version, const struct view_request *request, struct view **out,
             struct error *err);
/* Fills in the info once the view has its content. A NULL name is a failure already in `err`. */
int view_describe(struct view *view, const char *file_name, struct error *err);

#endif
