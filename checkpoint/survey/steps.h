/* The steps and epochs that paths name. They keep two saves from forming one model. */
#ifndef CHECKPOINT_SURVEY_STEPS_H
#define CHECKPOINT_SURVEY_STEPS_H

#include "checkpoint/survey/candidate.h"

#define STEPS_WAY_OUT "choose one step's files with files=GLOB"

enum { STEP_SPELLINGS = 4 };

/* For each way of spelling a step, one more than the last number so spelled; 0 if there is none. */
struct step_name {
    uint64_t numbers[STEP_SPELLINGS];
};

/* Reads the first `size` bytes of a path, and says whether they name a step or an epoch:
 * "net-3_900.ckpt", "global_step900", "checkpoint-900/", "epoch=3" or "dit-s900.ckpt". */
bool steps_read(const char *path, size_t size, struct step_name *out);

/* Refuses, as mixed_steps, a candidate whose paths name different steps. */
int steps_check(const struct candidate *candidate, struct error *err);

#endif
