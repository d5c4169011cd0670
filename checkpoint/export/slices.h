/* Many slices of a view's tensors as one download: their raw bytes, end to end. */
#ifndef CHECKPOINT_EXPORT_SLICES_H
#define CHECKPOINT_EXPORT_SLICES_H

#include "checkpoint/export/view.h"

/* As view_open, for VIEW_SLICES. `list` is {"slices": [{"tensor", "slice", "bytes"}, ...]}, and is
 * not needed afterwards. A bad item is refused by its number and its tensor. The plan belongs to
 * this view alone, and is charged to the memory budget as it grows. */
int slices_open(struct version *version, const struct view_request *request, struct bytes list,
                struct view **out, struct error *err);

#endif
