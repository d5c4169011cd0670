/* A folder as a tar archive. */
#ifndef CHECKPOINT_EXPORT_FILES_TAR_H
#define CHECKPOINT_EXPORT_FILES_TAR_H

#include "checkpoint/export/file_set.h"

/* The folder is borrowed. Every member is dated by the version's commit. */
int tar_file_open(const struct file_set *folder, struct byte_source **out, struct error *err);

#endif
