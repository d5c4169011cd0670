/* PEFT's adapters, and LoRAs that are named after their rank. */
#ifndef CHECKPOINT_SURVEY_PEFT_H
#define CHECKPOINT_SURVEY_PEFT_H

#include "checkpoint/survey/candidate.h"

#define PEFT_STEM "adapter_model"
#define PEFT_CONFIG "adapter_config.json"

/* In "style_lora_rank_16.safetensors" the number is the LoRA's rank, not a process's. This takes
 * the ranks from such files, unless the commit or the other files show that there is a job. */
void peft_clear_lora_ranks(const struct survey_input *in, struct candidate_file *files,
                           size_t count);

#endif
