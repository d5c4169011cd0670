/* A folder as a tar archive. */
#ifndef CHECKPOINT_VIEW_TAR_FILE_H
#define CHECKPOINT_VIEW_TAR_FILE_H

#include "checkpoint/view/folder.h"

/* The folder is borrowed. Every member is dated by the version's commit. */
int tar_file_open(const struct folder *folder, struct content **out, struct error *err);

#endif
