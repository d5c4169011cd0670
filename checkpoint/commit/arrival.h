/* Whether a job's files are of one save, where only their time of arrival can tell. */
#ifndef CHECKPOINT_COMMIT_ARRIVAL_H
#define CHECKPOINT_COMMIT_ARRIVAL_H

#include "checkpoint/survey/candidate.h"

/* Refuses, as mixed_attempts, rank files with a long pause between them, unless files on both
 * sides of it tell their step. counted[i] says whether file i holds a step or epoch counter. */
int arrival_check(const struct candidate *candidate, const bool *counted, struct error *err);

#endif
