/* How a version's models stand to each other: which is the main one, and which belong to another.
 */
#ifndef CHECKPOINT_SURVEY_MAIN_MODEL_H
#define CHECKPOINT_SURVEY_MAIN_MODEL_H

#include "checkpoint/survey/grouping.h"

/* Sets *out to the candidate that a view means by default, or to NULL if that leaves a choice.
 * It is the job that ranks= or layout= speaks of, else the first of the top folder, where the top
 * is the deepest folder that holds them all. Hidden files and training state count only if there
 * is nothing else. */
int main_model_choose(const struct survey_input *in, const struct candidate_list *list,
                      struct candidate **out, struct error *err);

/* The first of the top folder among the chosen candidates, pickles too. NULL if two are equal, or
 * if that folder is a pipeline or lies below a pytorch_model.bin. */
struct candidate *main_model_first_chosen(const struct survey_input *in,
                                          const struct candidate_list *list);

/* Sets `module` in each candidate that repeats no tensor of the model above it or beside it, and so
 * is no copy of that model. It warns of files that a user may have expected in the main model. */
int main_model_find_modules(const struct survey_input *in, struct candidate_list *list,
                            bool has_main, struct warnings *warnings, struct error *err);

#endif
