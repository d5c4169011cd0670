/* Weights that ckptd keeps but cannot read, such as pickles, and files that came without their key.
 * Retention and `latest` must count them, so whatever may be weights is taken to be. */
#ifndef CHECKPOINT_SURVEY_UNREAD_H
#define CHECKPOINT_SURVEY_UNREAD_H

#include "checkpoint/survey/input.h"

/* What a version has of one kind. Files that are plainly incomplete add nothing to the figures. */
struct unread_weights {
    const char *kind;        /* Such as "pickle" or "distcp"; NULL past the last. */
    uint64_t files, largest; /* The shards of an index count as one file. */
};

enum { UNREAD_KINDS = 12 };

/* Whether a base name is that of an optimizer's state. */
bool unread_names_optimizer(const char *name);
/* Whether a base name is that of an optimizer's state or the like. */
bool unread_names_training_state(const char *name);
/* Whether only such a name keeps a file from counting as unread weights. */
bool unread_is_training_state(const struct file_row *file);
/* NULL if the file is no unread weights. A PyTorch file counts by its name even if it was read, so
 * that it can stand in for one of an earlier version that was not. */
const char *unread_kind(const struct file_row *file);
/* Fills a zeroed array. */
int unread_list(const struct survey_input *in, struct unread_weights out[UNREAD_KINDS],
                struct error *err);

#endif
