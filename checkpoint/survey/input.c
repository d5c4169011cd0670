#include "checkpoint/survey/input.h"

#include <stdio.h>

#include "base/glob.h"
#include "base/text.h"
#include "checkpoint/record/file_record.h"

const struct file_row *input_find(const struct survey_input *in, const char *path)
{
    return file_rows_find(in->files, in->file_count, path);
}

const struct file_row *input_find_in(const struct survey_input *in, const char *path, size_t size,
                                     const char *name)
{
    char joined[LIMIT_PATH + 1];

    if (snprintf(joined, sizeof joined, "%.*s%s", (int)size, path, name) > LIMIT_PATH)
        return NULL;
    return input_find(in, joined);
}

bool input_admits(const struct survey_input *in, const char *path)
{
    return !in->glob || glob_match(in->glob, path) || glob_match(in->glob, text_base_name(path));
}

bool input_is_weights(const struct file_row *file)
{
    return file_kind_holds_weights(file_kind_from_name(file->format));
}

bool input_is_pytorch(const struct file_row *file)
{
    return file_kind_is_pytorch(file_kind_from_name(file->format));
}
