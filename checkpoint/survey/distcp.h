/* PyTorch's distributed checkpoints: "__3_0.distcp" is a file of rank 3, and the ".metadata" in its
 * folder says what it holds. Each such folder is one candidate. */
#ifndef CHECKPOINT_SURVEY_DISTCP_H
#define CHECKPOINT_SURVEY_DISTCP_H

#include "checkpoint/survey/grouping.h"

#define DISTCP_METADATA ".metadata"
/* What a save without collectives writes in its place, one for each rank. */
#define DISTCP_FIRST_RANK_METADATA "__0.metadata"

/* Appends their candidates. files= takes a folder whole or not at all. A folder that has its
 * metadata but no file that could be read is a candidate too, whose only file is the metadata. */
int distcp_add(const struct survey_input *in, struct arena *arena, struct candidate_list *list,
               struct error *err);

/* The checkpoint that a view means by default, or NULL. It is the only one, or lies above all
 * others, in a version whose other weights are all pickles. */
struct candidate *distcp_choose_main(const struct survey_input *in,
                                     const struct candidate_list *list);

#endif
