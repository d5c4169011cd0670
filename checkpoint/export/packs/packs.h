/* The folders of tars. Each function is a file_set_fill. */
#ifndef CHECKPOINT_EXPORT_PACKS_PACKS_H
#define CHECKPOINT_EXPORT_PACKS_PACKS_H

#include "checkpoint/export/file_set.h"

/* The folder of weights.tar, as pack= says: a file for each rank, MindSpore's unified safetensors,
 * or a Hugging Face model. The inputs are prepared. */
int pack_fill(struct file_set *folder, struct error *err);

/* The folder of files.tar: the uploaded files, with each weights file converted on its own. It
 * needs no model. files= picks the files. One that nothing changes keeps its bytes; an index of
 * shards is rewritten to name what the folder then holds. */
int uploaded_folder_fill(struct file_set *folder, struct error *err);

#endif
