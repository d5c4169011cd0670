/* The folder of files.tar: the uploaded files, with each weights file converted on its own. */
#ifndef CHECKPOINT_VIEW_UPLOADED_FOLDER_H
#define CHECKPOINT_VIEW_UPLOADED_FOLDER_H

#include "checkpoint/view/folder.h"

/* Fills an empty folder, whose recipe needs no model. files= picks the files. One that nothing
 * changes keeps its bytes; an index of shards is rewritten to name what the folder then holds. */
int uploaded_folder_fill(struct folder *folder, struct error *err);

#endif
