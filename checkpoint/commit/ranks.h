/* Whether the ranks that uploaded are the job's. */
#ifndef CHECKPOINT_COMMIT_RANKS_H
#define CHECKPOINT_COMMIT_RANKS_H

#include "checkpoint/catalog/warnings.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/model/model.h"
#include "checkpoint/survey/candidate.h"

/* Everything is borrowed. */
struct job {
    const struct survey_input *in;
    const struct candidate *files;
    const struct commit_options *options;
    struct warnings *warnings;
    const struct layout *mindformers; /* The layout of a MindFormers save, or NULL. */
    const char *metadata;             /* The path that it came from. */
};

/* The rank under which a file is placed. Where no file has one, all count as rank 0. */
int64_t ranks_of_file(const struct candidate *candidate, size_t file);

enum { RANKS_TEXT_SIZE = 128 };

/* Writes an array of ranks as "ranks 1, 5" for a message, shortened if need be. Returns `text`. */
const char *ranks_text(const json_t *ranks, char text[RANKS_TEXT_SIZE]);

/* Replaces *missing with an array of the ranks below `count` that have no file, or with NULL. */
int ranks_list_missing(const struct job *job, uint32_t count, json_t **missing, struct error *err);
/* Checks the files' ranks against a job of that size, and sets *missing as above. */
int ranks_check(const struct job *job, uint32_t count, json_t **missing, struct error *err);
/* Refuses a stage of the fitted layout that has no file. */
int ranks_check_stages(const struct job *job, const struct layout *layout, struct error *err);
/* Refuses a model that may be only a part of its job, although its tensors have no hole. *missing
 * holds the layout's ranks that have no file. */
int ranks_check_model(const struct job *job, const struct model *model, json_t **missing,
                      struct error *err);
/* Whether several ranks have a file, and each of them holds every tensor whole. */
bool ranks_each_hold_all(const struct model *model);

#endif
