/* torch.save files that no other convention has taken.
 *
 * 1. Each is a model of its own, but for the shards of an index or of one numbered set.
 * 2. They have ranks only in a version with no other weights, and only if layout= or ranks= says
 *    that it is a job's. Otherwise nothing tells a rank's share from a copy.
 * 3. They never change how the other files are grouped, or which of those is the main model. */
#ifndef CHECKPOINT_SURVEY_PICKLES_H
#define CHECKPOINT_SURVEY_PICKLES_H

#include "checkpoint/survey/grouping.h"

/* Whether files= admits one of the version's PyTorch files. */
bool pickles_match(const struct survey_input *in);

/* Appends their candidates to those of the other files. `indexes` starts zeroed, and gets the
 * indexes of their shards. */
int pickles_add(const struct survey_input *in, struct index_list *indexes, struct arena *arena,
                struct candidate_list *list, struct warnings *warnings, struct error *err);

/* The pickle that a view means by default, or NULL. It is one with no other weights beside it, or
 * a pytorch_model.bin above the folders of the others. Training state is never that one, nor is
 * what may be one rank's share. */
int pickles_choose_main(const struct survey_input *in, const struct candidate_list *list,
                        struct candidate **out, struct error *err);

/* Refuses, as ERROR_BAD_FORMAT, numbered shards of which one was not read. */
int pickles_check_shards(const struct candidate *candidate, struct error *err);

/* Whether the file is PyTorch's, and is hidden, a leftover or named as training state. */
bool pickles_is_aside(const struct file_row *file);

#endif
