#include "checkpoint/export/packs/model_files.h"

#include <stdio.h>
#include <string.h>

#include "checkpoint/record/file_reader.h"
#include "checkpoint/survey/input.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/survey/side_files.h"
#include "formats/weight_index.h"

/* Sets *out to whether the index names a marked weights file. */
static int names_marked(const struct view_inputs *inputs, const struct file_row *file,
                        const bool *marked, bool *out, struct error *err)
{
    const struct contents *contents = inputs->contents;
    struct weight_index index = {0};
    struct buffer text = {0};
    int rc = file_read_whole(inputs->store, file->seq, LIMIT_DOCUMENT, &text, err);

    if (rc == 0)
        rc = weight_index_parse((struct bytes){text.data, text.size}, &index, err);
    for (size_t i = 0; rc == 0 && i < index.file_count; i++) {
        char path[LIMIT_PATH + 2]; /* A longer name is cut, and so names no file. */

        snprintf(path, sizeof path, "%.*s%s", (int)path_folder_size(file->path), file->path,
                 index.files[i]);

        const struct file_row *named = contents_find_file(contents, path);

        *out |= named && input_is_weights(named) && marked[named - contents->files];
    }
    weight_index_release(&index);
    buffer_release(&text);
    /* Other programs also write files of such names. */
    return rc < 0 && err->kind != ERROR_BAD_FORMAT && err->kind != ERROR_TOO_LARGE ? -1 : 0;
}

/* The length of the job's own folder if the path lies in it, else 0. */
static size_t job_depth(const struct model_record *job, const char *path)
{
    size_t size = path_home_size(job->folder.path);

    return job->ranked && strncmp(path, job->folder.path, size) == 0 ? size : 0;
}

/* A job is described by every layout that does not lie in another job's folder, as at commit. */
static bool is_own_layout(const struct version_record *record, const struct model_record *model,
                          const char *path)
{
    if (!model->ranked)
        return path_same_folder(path, model->folder.path);
    for (size_t i = 0; i < record->model_count; i++) {
        if (job_depth(&record->models[i], path) > job_depth(model, path))
            return false;
    }
    return true;
}

int model_files_mark(const struct view_inputs *inputs, struct arena *arena, const bool **out,
                     struct error *err)
{
    const struct contents *contents = inputs->contents;
    const struct file_row *files = contents->files;
    bool *marked = arena_alloc(arena, contents->file_count, sizeof *marked, err);
    const struct model_record *model;
    struct side_file *sides;
    size_t count;

    if (!marked || contents_choose(contents, inputs->request.model, &model, err) < 0 ||
        side_files_list(&contents->record, files, &model->folder, arena, &sides, &count, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        marked[sides[i].row - files] = true;
    /* The files keep their paths, so nothing has to choose between two configs. */
    if (model->folder.rival_config)
        marked[contents_find_file(contents, model->folder.rival_config) - files] = true;
    for (size_t i = 0; i < model->source_count; i++)
        marked[contents_find_file(contents, model->sources[i].path) - files] = true;
    for (size_t i = 0; i < contents->file_count; i++) {
        enum file_use use = contents_use(contents, &files[i]);

        if (use == USE_LAYOUT)
            marked[i] = is_own_layout(&contents->record, model, files[i].path);
        else if (use == USE_INDEX &&
                 strncmp(files[i].path, model->folder.path, path_folder_size(files[i].path)) == 0 &&
                 names_marked(inputs, &files[i], marked, &marked[i], err) < 0)
            return error_wrap(err, "%s", files[i].path);
    }
    *out = marked;
    return 0;
}
