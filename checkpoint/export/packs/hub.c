#include "checkpoint/export/packs/hub.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/export/packs/packs.h"
#include "checkpoint/export/view_parts.h"

static int fill_folder(struct file_set *folder, struct error *err)
{
    struct view_inputs *inputs = folder->inputs;

    if (inputs_load_contents(inputs, err) < 0)
        return -1;
    if (!inputs->contents->record.loads_as_uploaded)
        return inputs_prepare(inputs, err) < 0 ? -1 : pack_fill(folder, err);
    for (size_t i = 0; i < inputs->contents->file_count; i++) {
        const struct file_row *file = &inputs->contents->files[i];

        if (file_set_add_original(folder, file->path, file, err) < 0)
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
