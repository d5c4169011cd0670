/* A model as the Hugging Face folder that ckptd builds: its weights under the names that its
 * loader looks for and without training state, beside its side files. The functions that take a
 * folder alone are each a file_set_fill. */
#ifndef CHECKPOINT_EXPORT_PACKS_HF_H
#define CHECKPOINT_EXPORT_PACKS_HF_H

#include "checkpoint/export/file_set.h"

/* The size that Hugging Face aims at itself. */
#define HF_SHARD_BYTES UINT64_C(5000000000)

/* The side files of the model or of config=. It needs the contents, and reads no weights. */
int hf_add_side_files(struct file_set *folder, struct error *err);
/* The weights. They are refused if from_pretrained would not find the config's model in them. The
 * inputs are prepared. */
int hf_add_weights(struct file_set *folder, struct error *err);

/* Where hf_add_weights puts a model's files: at the top, and as no variant, since it is alone. */
struct model_folder hf_built_place(const struct model_folder *own);
/* Adds the folder's `whole` at that place: as one file, or as shards and their index. */
int hf_add_shards(struct file_set *folder, const struct model_folder *place, struct error *err);
/* Whether hf_add_shards could give a file that path. */
bool hf_place_has_path(const struct model_folder *place, const char *path);

#endif
