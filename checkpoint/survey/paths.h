/* What a file's path says about it. */
#ifndef CHECKPOINT_SURVEY_PATHS_H
#define CHECKPOINT_SURVEY_PATHS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Named .ckpt or .safetensors in any letter case, and not a macOS "._" companion. */
bool path_promises_weights(const char *path);
/* Named partN.safetensors, as MindSpore's unified_safetensors names its output. */
bool path_is_unified_part(const char *path);

/* The rank of a weights file at this path, or RANK_NONE. It is the number in the innermost rank_N
 * or rankN folder, else in rank_N in the name, else one below PyTorch's shard-N. A parameter
 * server's file has none. A rank past LIMIT_RANKS is ERROR_TOO_LARGE. */
int path_rank(const char *path, int64_t *out, struct error *err);

#endif
