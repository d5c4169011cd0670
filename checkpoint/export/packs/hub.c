#include "checkpoint/export/packs/hub.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/export/packs/packs.h"
#include "checkpoint/export/view_parts.h"
#include "checkpoint/plan/version_files.h"
#include "checkpoint/record/file_reader.h"
#include "formats/weight_index.h"

static const struct file_row *find_row(const struct version_files *files, const char *path)
{
    for (size_t i = 0; i < files->count; i++) {
        if (strcmp(files->rows[i].path, path) == 0)
            return &files->rows[i];
    }
    return NULL;
}

/* Whether any of the paths holds the version's weights. Transformers takes every tensor of every
 * file that it opens, the last copy winning, so none of them may hold a stale one. */
static bool leads_to_weights(const struct version_record *settled, const char *const *paths,
                             size_t count)
{
    bool found = false;

    for (size_t i = 0; i < settled->source_count; i++) {
        const struct version_source *source = &settled->sources[i];

        for (size_t j = 0; j < count; j++) {
            if (strcmp(source->path, paths[j]) != 0)
                continue;
            if (source->skipped_count > 0)
                return false;
            found = true;
        }
    }
    return found;
}

/* Transformers starts from model.safetensors if there is one, and only otherwise from the index. */
static int check_entry(const struct version *version, const struct version_files *files,
                       struct arena *arena, bool *loadable, struct error *err)
{
    const struct file_row *lone = find_row(files, "model.safetensors");
    const struct file_row *indexed = find_row(files, "model.safetensors.index.json");
    struct version_record settled;
    struct weight_index index = {0};
    struct buffer text = {0};
    int rc = 0;

    if (!lone && !indexed) {
        *loadable = version_files_have_hf_entry(files);
        return 0;
    }
    if (version_files_settled(version, arena, &settled, err) < 0)
        return -1;
    if (lone)
        *loadable = leads_to_weights(&settled, &lone->path, 1);
    else if (file_read_whole(version->store, indexed->seq, LIMIT_DOCUMENT, &text, err) < 0 ||
             weight_index_parse((struct bytes){text.data, text.size}, &index, err) < 0)
        rc = error_wrap(err, "%s", indexed->path);
    else
        *loadable = leads_to_weights(&settled, index.files, index.file_count);
    weight_index_release(&index);
    buffer_release(&text);
    return rc;
}

static bool is_whole_safetensors(const struct model *model)
{
    for (size_t i = 0; i < model->file_count; i++) {
        if (model->files[i].kind != FILE_KIND_SAFETENSORS)
            return false;
    }
    return model->rank_count == 1;
}

static int fill_folder(struct file_set *folder, struct error *err)
{
    struct view_inputs *inputs = folder->inputs;
    struct version_files files;
    bool loadable = false; /* Read as they are, the files give the version's tensors. */

    if (version_require_committed(inputs->version, err) < 0 ||
        version_files_load(inputs->version, &folder->arena, &files, err) < 0)
        return -1;
    /* A folder with no weights that we read, such as one of pickles, can only be served as it is.
     */
    if (model_open(inputs->version, NULL, &inputs->model, err) < 0 && err->code != CODE_NO_WEIGHTS)
        return -1;
    if (inputs->model && is_whole_safetensors(inputs->model) &&
        check_entry(inputs->version, &files, &folder->arena, &loadable, err) < 0)
        return -1;
    if (inputs->model && !loadable)
        return inputs_prepare(inputs, err) < 0 ? -1 : pack_fill(folder, err);
    for (size_t i = 0; i < files.count; i++) {
        if (file_set_add_original(folder, files.rows[i].path, &files.rows[i], err) < 0)
            return -1;
    }
    return 0;
}

static int open_folder(struct version *version, struct view **out, struct error *err)
{
    const struct view_request request = {
        .subject = VIEW_WEIGHTS_TAR,
        .pack = VIEW_PACK_HF,
        .format = VIEW_SAFETENSORS,
        .rank = VIEW_NO_RANK,
    };
    struct view *view = NULL;

    if (view_new(version, &request, &view, err) < 0)
        return -1;
    if (file_set_open(&view->inputs, "hub folder", fill_folder, &view->folder, err) < 0) {
        view_close(view);
        return -1;
    }
    *out = view;
    return 0;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct hub_file *)a)->path, ((const struct hub_file *)b)->path);
}

static int list_files(const struct file_set *folder, struct arena *arena, struct hub_file **out,
                      struct error *err)
{
    struct hub_file *files = arena_alloc(arena, folder->count, sizeof *files, err);

    if (!files)
        return -1;
    for (size_t i = 0; i < folder->count; i++) {
        files[i].path = arena_strdup(arena, folder->files[i].path, err);
        if (!files[i].path)
            return -1;
        files[i].size = folder->files[i].size;
        digest_to_hex(&folder->files[i].identity, files[i].etag);
    }
    qsort(files, folder->count, sizeof *files, compare_paths);
    *out = files;
    return 0;
}

int hub_folder_list(struct version *version, struct arena *arena, struct hub_file **files,
                    size_t *count, struct error *err)
{
    struct view *view = NULL;
    int rc;

    if (open_folder(version, &view, err) < 0)
        return -1;
    rc = list_files(view->folder, arena, files, err);
    if (rc == 0)
        *count = view->folder->count;
    view_close(view);
    return rc;
}

static int open_path(struct view *view, const char *path, struct error *err)
{
    const struct version_row *row = &view->inputs.version->row;

    for (size_t i = 0; i < view->folder->count; i++) {
        if (strcmp(view->folder->files[i].path, path) != 0)
            continue;
        if (file_set_open_file(view->folder, &view->inputs, &view->folder->files[i], &view->source,
                               err) < 0)
            return -1;
        return view_finish(view, text_base_name(path), err);
    }
    return error_set(err, ERROR_NOT_FOUND, "%s/%s has no file \"%.400s\"", row->run, row->name,
                     path);
}

int hub_folder_open(struct version *version, const char *path, struct view **out, struct error *err)
{
    struct view *view = NULL;

    if (open_folder(version, &view, err) < 0)
        return -1;
    if (open_path(view, path, err) < 0) {
        view_close(view);
        return -1;
    }
    *out = view;
    return 0;
}
