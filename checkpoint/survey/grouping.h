/* Deals weights files out to candidates.
 *
 * 1. The files of ranks are one job, wherever they lie. They are several only if folders that name
 *    a step or have a config of their own hold the same rank again.
 * 2. Of the rest, those that an index names are one candidate, and so are those of one folder with
 *    the same stem and variant.
 * 3. Any other file joins its folder's main candidate, unless that has an index. Beside a job it
 *    joins the job, unless it repeats the job's tensors. It stands alone if hf_stands_alone says
 *    so, or if it is named as a variant of the main candidate and repeats its tensors.
 * 4. The files that are then left in a folder are one candidate. */
#ifndef CHECKPOINT_SURVEY_GROUPING_H
#define CHECKPOINT_SURVEY_GROUPING_H

#include "checkpoint/survey/indexes.h"

/* `files` are ordered by path and have their ranks. *out starts zeroed and lives in the arena.
 * Its candidates are sorted, and have no names yet. */
int grouping_run(const struct survey_input *in, const struct index_list *indexes,
                 struct candidate_file *files, size_t count, struct arena *arena,
                 struct candidate_list *out, struct warnings *warnings, struct error *err);

/* Of the candidates of one folder, the one with the least number comes first. */
unsigned grouping_precedence(const struct candidate *candidate);
/* Whether a job's folder names a step or has a config, and so stands apart from those above. */
bool grouping_stands_apart(const struct survey_input *in, const char *home);

#endif
