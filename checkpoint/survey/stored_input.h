/* The input of a survey of files that are in a store. It is the survey's only I/O. */
#ifndef CHECKPOINT_SURVEY_STORED_INPUT_H
#define CHECKPOINT_SURVEY_STORED_INPUT_H

#include "checkpoint/store.h"
#include "checkpoint/survey/input.h"

/* `files` are whole, ordered by path, and borrowed. No parameter is set. */
struct survey_input stored_input(struct store *store, const struct file_row *files, size_t count);

#endif
