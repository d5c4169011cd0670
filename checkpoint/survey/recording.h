/* What a version's record keeps of its survey, so that nothing need go by a file's name again. */
#ifndef CHECKPOINT_SURVEY_RECORDING_H
#define CHECKPOINT_SURVEY_RECORDING_H

#include "checkpoint/catalog/version_record.h"
#include "checkpoint/survey/survey.h"

/* Completes a record whose models are those of `candidates`, one for one: each model's folder, the
 * version's own, the use of each file, and whether the folder loads as it was uploaded. What it
 * sets lives in the arena, or is borrowed from the survey's input. */
int recording_complete(const struct survey *survey, const struct candidate *const *candidates,
                       struct arena *arena, struct version_record *record, struct error *err);

#endif
