/* The rank files of vLLM's sharded_state. "model-rank-2-part-0.safetensors" gives its rank by
 * itself, but "model-pp-1-tp-0-part-0.safetensors" only once the size of a stage is known. */
#ifndef CHECKPOINT_SURVEY_VLLM_H
#define CHECKPOINT_SURVEY_VLLM_H

#include "checkpoint/survey/candidate.h"

/* Gives the files that are named by stage their ranks. */
void vllm_assign_ranks(struct candidate_file *files, size_t count);

#endif
