/* A patch as a download. */
#ifndef CHECKPOINT_EXPORT_PATCH_PATCH_VIEW_H
#define CHECKPOINT_EXPORT_PATCH_PATCH_VIEW_H

#include "checkpoint/export/view.h"

/* As view_open, for VIEW_PATCH, but it compares the two views unless that was done lately. The
 * request applies to both. The caller has checked that the reader may see the run of `against`. */
int patch_view_open(struct version *version, const struct view_other *against,
                    const struct view_request *request, struct view **out, struct error *err);

#endif
