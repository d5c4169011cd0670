/* DeepSpeed's ZeRO checkpoints. Each folder with files such as
 * "zero_pp_rank_3_mp_rank_00_optim_states.pt" is one candidate, which has just those files.
 *
 * It is the main model only where a version has no other weights. Of several, the one that the
 * file "latest" beside them names comes first. */
#ifndef CHECKPOINT_SURVEY_DEEPSPEED_H
#define CHECKPOINT_SURVEY_DEEPSPEED_H

#include "checkpoint/survey/grouping.h"

/* The one model file of stages 1 and 2. It holds the weights as they were trained, so it is also a
 * pickle and a model of its own. */
#define DEEPSPEED_MODEL_FILE "mp_rank_00_model_states.pt"

struct deepspeed_name {
    uint64_t rank, model_parallel_rank;
    bool is_model; /* Else it is an optimizer file. */
};

/* Whether the path is that of a ZeRO rank's file. */
bool deepspeed_read_name(const char *path, struct deepspeed_name *out);

/* Appends the candidates, with `chosen` set, to those of the other files. */
int deepspeed_add(const struct survey_input *in, struct arena *arena, struct candidate_list *list,
                  struct error *err);

/* Refuses, as ERROR_IMPOSSIBLE, a folder whose file names show that ZeRO is not all that cut its
 * model. */
int deepspeed_check_names(const struct survey_input *in, const struct candidate *candidate,
                          struct error *err);

#endif
