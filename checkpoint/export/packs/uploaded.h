/* The folder of files.tar: the uploaded files, with each weights file converted on its own. */
#ifndef CHECKPOINT_EXPORT_PACKS_UPLOADED_H
#define CHECKPOINT_EXPORT_PACKS_UPLOADED_H

#include "checkpoint/export/file_set.h"

/* Fills an empty folder, whose recipe needs no model. files= picks the files. One that nothing
 * changes keeps its bytes; an index of shards is rewritten to name what the folder then holds. */
int uploaded_folder_fill(struct file_set *folder, struct error *err);

#endif
