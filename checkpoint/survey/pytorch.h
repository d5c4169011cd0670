/* PyTorch's distributed safetensors: "shard-00001-model-00001-of-00002.safetensors" is the first of
 * two files of rank 0, and its header says where its slices lie. */
#ifndef CHECKPOINT_SURVEY_PYTORCH_H
#define CHECKPOINT_SURVEY_PYTORCH_H

#include "checkpoint/survey/candidate.h"

/* Whether the candidate's files place their own slices. */
int pytorch_is_sharded(const struct survey_input *in, const struct candidate *candidate, bool *out,
                       struct error *err);

/* What follows the rank in the name. Ranks write the same tensors into files that agree in it. */
const char *pytorch_file_suffix(const char *path);

#endif
