/* Side files: the config, the tokenizer and all else that goes with a model's weights. */
#ifndef CHECKPOINT_SURVEY_SIDE_FILES_H
#define CHECKPOINT_SURVEY_SIDE_FILES_H

#include "checkpoint/survey/survey.h"

struct side_file {
    const char *path; /* In a folder that has the model at its top. */
    const struct file_row *row;
};

/* The side files of the model in `folder`, by path, in the arena. `files` are the version's.
 *
 * They are the files of its folder and of the folders below, with its modules, but without other
 * models, checkpoints, training state and other forms of the weights. From the folders above come
 * the config, the nearest tokenizer, and the inherited files that it does not have itself. */
int side_files_list(const struct version_record *record, const struct file_row *files,
                    const struct model_folder *folder, struct arena *arena, struct side_file **out,
                    size_t *count, struct error *err);

#endif
