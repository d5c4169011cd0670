/* A layout that was uploaded as a tar of per-stage or per-rank strategy files. */
#ifndef CHECKPOINT_CATALOG_LAYOUT_ARCHIVE_H
#define CHECKPOINT_CATALOG_LAYOUT_ARCHIVE_H

#include "layouts/layout.h"

/* Merges the archive's strategy files. The caller ends *out with layout_free. */
int layout_archive_parse(struct bytes archive, struct layout **out, struct error *err);

#endif
