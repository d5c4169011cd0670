#include "checkpoint/view/hub_folder.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/view/listed_files.h"
#include "checkpoint/view/pack.h"
#include "checkpoint/view/view_parts.h"

/* Whether a loader that reads the files as they are gets the version's whole tensors. */
static bool is_loadable(const struct model *model, const struct listed_files *files)
{
    if (model->rank_count > 1 || !listed_files_have_hf_entry(files))
        return false;
    for (size_t i = 0; i < model->file_count; i++) {
        if (model->files[i].kind != FILE_KIND_SAFETENSORS)
            return false;
    }
    return true;
}

static int fill_folder(struct view *view, struct error *err)
{
    struct recipe *recipe = &view->recipe;
    struct listed_files files;

    if (version_require_committed(recipe->version, err) < 0 ||
        listed_files_load(recipe->version, &view->folder.arena, &files, err) < 0)
        return -1;
    /* A folder with no weights that we read, such as one of pickles, can only be served as it is.
     */
    if (model_open(recipe->version, NULL, &recipe->model, err) < 0 &&
        strcmp(err->code, "no_weights") != 0)
        return -1;
    if (recipe->model && !is_loadable(recipe->model, &files))
        return recipe_prepare(recipe, err) < 0 ? -1 : pack_fill(&view->folder, err);
    for (size_t i = 0; i < files.count; i++) {
        if (folder_add_original(&view->folder, files.rows[i].path, &files.rows[i], err) < 0)
            return -1;
    }
    return 0;
}

static int open_folder(struct version *version, struct view **out, struct error *err)
{
    const struct view_spec spec = {
        .subject = VIEW_WEIGHTS_TAR,
        .pack = VIEW_PACK_HF,
        .format = VIEW_SAFETENSORS,
        .rank = VIEW_NO_RANK,
    };
    struct view *view = NULL;

    if (view_new(version, &spec, &view, err) < 0)
        return -1;
    if (fill_folder(view, err) < 0) {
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

static int list_files(const struct folder *folder, struct arena *arena, struct hub_file **out,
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
    rc = list_files(&view->folder, arena, files, err);
    if (rc == 0)
        *count = view->folder.count;
    view_close(view);
    return rc;
}

static int open_path(struct view *view, const char *path, struct error *err)
{
    const struct version_row *row = &view->recipe.version->row;

    for (size_t i = 0; i < view->folder.count; i++) {
        if (strcmp(view->folder.files[i].path, path) != 0)
            continue;
        if (folder_open_file(&view->folder, &view->folder.files[i], &view->content, err) < 0)
            return -1;
        return view_describe(view, text_base_name(path), err);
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
