/* MindFormers Checkpoint 2.0 folders. A save without redundancy numbers its files, not its ranks,
 * and some ranks write nothing, so its metadata says both whose a file is and which must exist. */
#ifndef CHECKPOINT_SURVEY_MINDFORMERS_H
#define CHECKPOINT_SURVEY_MINDFORMERS_H

#include "checkpoint/survey/candidate.h"
#include "layouts/layout.h"

#define MINDFORMERS_METADATA "metadata.json"

/* Gives the files of a save by several ranks the rank that their names suggest. */
void mindformers_assign_ranks(struct candidate_file *files, size_t count);

/* If the candidate is a MindFormers save, this reads its metadata into *layout, which the caller
 * then owns, sets *found to its path, and gives each file its true rank. Otherwise it leaves both
 * alone. */
int mindformers_read(const struct survey_input *in, struct candidate *candidate,
                     struct layout **layout, const char **found, struct error *err);

/* Sets present[R], for each R below `count`, unless the metadata names an absent file of rank R. */
void mindformers_mark_ranks(const struct survey_input *in, const struct layout *layout,
                            const char *metadata, bool *present, uint32_t count);

/* Whether the file is the metadata of such a save, by the names of the files beside it. */
bool mindformers_is_metadata(const struct survey_input *in, const struct file_row *file);

#endif
