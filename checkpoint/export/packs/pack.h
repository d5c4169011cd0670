/* The folders of weights.tar: a file for each rank, MindSpore's unified safetensors, and a Hugging
 * Face model. */
#ifndef CHECKPOINT_EXPORT_PACKS_PACK_H
#define CHECKPOINT_EXPORT_PACKS_PACK_H

#include "checkpoint/export/file_set.h"

/* Fills an empty folder, whose recipe is prepared, as its pack= says. */
int pack_fill(struct file_set *folder, struct error *err);

#endif
