/* What a path says about its file under any convention. A folder is written with its last slash,
 * as "unet/", and the top folder is "". */
#ifndef CHECKPOINT_SURVEY_PATHS_H
#define CHECKPOINT_SURVEY_PATHS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* The length of the folder that holds the file. */
size_t path_folder_size(const char *path);
/* The length of the folder above the one that is the first `size` bytes of the path. */
size_t path_parent_size(const char *path, size_t size);
/* The length of the deepest folder that holds both `path` and the first `size` bytes of `other`. */
size_t path_common_size(const char *path, const char *other, size_t size);
bool path_same_folder(const char *a, const char *b);
/* As path_folder_size, but it stops before the first folder that is named for one process of a
 * job, such as rank_3, mp_rank_01 or device0. Such a folder never holds a model of its own. */
size_t path_home_size(const char *path);
/* Whether a part of a file's name, such as "01" or "tp0", would name such a folder. */
bool path_word_names_process(const char *word);

/* The "._NAME" that tar on macOS adds beside each file. */
bool path_is_macos_companion(const char *path);
/* Whether its name, or that of a folder above it, begins with a dot. */
bool path_is_hidden(const char *path);
/* Named .ckpt or .safetensors in any letter case, and no macOS companion. */
bool path_promises_weights(const char *path);
/* Named as torch.save files usually are. */
bool path_names_pickle(const char *path);

/* Reads `prefix`, in any letter case, and a number. Returns what follows them, or NULL. */
const char *path_take_number(const char *text, const char *prefix, uint64_t *number);

/* The rank of a weights file at this path, or RANK_NONE. It is the number in the innermost rank_N
 * or rankN folder, else in rank_N or vLLM's rank-N in the name, else one below PyTorch's shard-N.
 * A parameter server's file has none. A rank past LIMIT_RANKS is ERROR_TOO_LARGE. */
int path_rank(const char *path, int64_t *out, struct error *err);

#endif
