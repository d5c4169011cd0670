/* What a survey is given: a version's files, the commit's parameters, and a way to read. */
#ifndef CHECKPOINT_SURVEY_INPUT_H
#define CHECKPOINT_SURVEY_INPUT_H

#include "base/arena.h"
#include "base/buffer.h"
#include "storage/index/files.h"

/* What a weights file says of itself. */
struct weights_summary {
    const char **names; /* Of its tensors, leaving out strings and single values. */
    size_t count;
    bool has_offsets; /* It has PyTorch's sharding metadata. */
    bool is_share;    /* It is a pickle, and says that its job cut the model. */
};

/* Everything is borrowed for the life of the survey. */
struct survey_input {
    const struct file_row *files; /* The whole ones, ordered by path. */
    size_t file_count;
    const char *glob;    /* files=, or NULL. */
    bool expects_ranks;  /* layout= or ranks= was given. */
    bool allows_missing; /* allow_missing=tensors */

    /* Appends a small file's bytes. A large one is ERROR_TOO_LARGE. */
    int (*read)(void *context, const struct file_row *file, struct buffer *out, struct error *err);
    /* *out lives in the arena. */
    int (*summarize)(void *context, const struct file_row *file, struct arena *arena,
                     struct weights_summary *out, struct error *err);
    void *context;
};

/* The file at that path, or NULL. */
const struct file_row *input_find(const struct survey_input *in, const char *path);
/* The file `name` in the folder that is the first `size` bytes of `path`, or NULL. */
const struct file_row *input_find_in(const struct survey_input *in, const char *path, size_t size,
                                     const char *name);
/* Whether files= would admit a file of that path. */
bool input_admits(const struct survey_input *in, const char *path);
/* Whether the file was taken for weights when it arrived. */
bool input_is_weights(const struct file_row *file);
/* Whether it was taken for a torch.save file, or for several of them end to end. */
bool input_is_pytorch(const struct file_row *file);

#endif
