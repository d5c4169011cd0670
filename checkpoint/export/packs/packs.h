/* The folders of tars. Each function is a file_set_fill. */
#ifndef CHECKPOINT_EXPORT_PACKS_PACKS_H
#define CHECKPOINT_EXPORT_PACKS_PACKS_H

#include "checkpoint/export/file_set.h"

/* The folders of weights.tar. The inputs are prepared. */

/* A file for each rank. */
int pack_ranks_fill(struct file_set *folder, struct error *err);
/* MindSpore's unified safetensors. */
int pack_unified_fill(struct file_set *folder, struct error *err);
/* A Hugging Face model with its side files; see hf.h. */
int pack_hf_fill(struct file_set *folder, struct error *err);

/* The folder of files.tar: the uploaded files that model= and files= pick, with each weights file
 * converted on its own. One that nothing changes keeps its bytes. What describes the weights is
 * rewritten to fit them, or the folder is refused, so that it can always be committed again. */
int uploaded_folder_fill(struct file_set *folder, struct error *err);

#endif
