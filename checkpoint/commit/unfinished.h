/* Uploads that stand in the way of a commit. */
#ifndef CHECKPOINT_COMMIT_UNFINISHED_H
#define CHECKPOINT_COMMIT_UNFINISHED_H

#include "checkpoint/catalog/warnings.h"
#include "checkpoint/survey/input.h"

/* Refuses an attempt with a file that is contested, arriving or interrupted. `rows` are all of its
 * files, and `in` has the whole ones. */
int unfinished_check(const struct survey_input *in, const struct file_row *rows, size_t count,
                     bool allow_missing_ranks, struct warnings *warnings, struct error *err);

#endif
