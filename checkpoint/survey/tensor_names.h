/* Whether files repeat each other's tensors, for the cases that paths alone cannot tell. */
#ifndef CHECKPOINT_SURVEY_TENSOR_NAMES_H
#define CHECKPOINT_SURVEY_TENSOR_NAMES_H

#include "base/table.h"
#include "checkpoint/survey/candidate.h"

/* The names of a candidate's tensors, read only as far as a question needs them. It is ready once
 * `files` and `file_count` are set and the rest is zeroed. */
struct tensor_names {
    const struct candidate_file *files;
    size_t file_count, files_read;
    struct table table;
    struct arena arena;
};

/* Whether the file has a tensor of one of those names. */
int tensor_names_repeated(const struct survey_input *in, struct tensor_names *names,
                          const struct file_row *file, bool *out, struct error *err);
void tensor_names_release(struct tensor_names *names);

#endif
