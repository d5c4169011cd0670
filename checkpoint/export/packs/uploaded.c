/* The folder of files.tar. */
#include <string.h>

#include "base/table.h"
#include "checkpoint/export/files/files.h"
#include "checkpoint/export/packs/model_files.h"
#include "checkpoint/export/packs/packs.h"
#include "checkpoint/export/packs/rewrites.h"
#include "checkpoint/names.h"
#include "checkpoint/survey/input.h"
#include "layouts/pytorch/dcp.h"

static bool changes_tensors(const struct view_request *request)
{
    return request->name_map || request->dtype || request->include.count || request->exclude.count;
}

static bool converts(const struct view_request *request)
{
    return request->format || request->crc || changes_tensors(request);
}

static enum view_format stored_format(const struct file_row *file)
{
    enum file_kind kind = file_kind_from_name(file->format);

    if (kind == FILE_KIND_SAFETENSORS)
        return VIEW_SAFETENSORS;
    return kind == FILE_KIND_CKPT || kind == FILE_KIND_UNVERIFIED ? VIEW_CKPT : VIEW_FORMAT_NONE;
}

/* Here and below, `of_model` is from model_files_mark, or NULL if the request has no model=. */
static bool is_wanted(const struct view_inputs *inputs, const bool *of_model, const char *path)
{
    const struct view_globs *globs = &inputs->request.files;

    if (of_model && !of_model[contents_find_file(inputs->contents, path) - inputs->contents->files])
        return false;
    return !names_is_in_git(path) && (globs->count == 0 || view_globs_match(globs, path));
}

static bool has_offsets(const struct tensor_set *set)
{
    for (size_t i = 0; i < set->metadata_count; i++) {
        if (strcmp(set->metadata[i].key, DCP_METADATA_KEY) == 0)
            return true;
    }
    return false;
}

static int build_converted(const struct view_inputs *inputs, const void *what,
                           const struct byte_source **out, struct error *err)
{
    const struct view_request *request = &inputs->request;
    const struct file_row *file = what;
    enum view_format format = request->format ? request->format : stored_format(file);
    struct tensor_set *set;
    bool encrypted;
    int rc;

    if (file_kind_from_name(file->format) == FILE_KIND_UNVERIFIED)
        return error_set_code(err, CODE_UNVERIFIED,
                              "it was uploaded without its key, so it cannot be converted; upload "
                              "it again with Checkpoint-Key");
    if (tensor_set_of_file(inputs, file, &set, &encrypted, err) < 0)
        return -1;
    if (format == VIEW_CKPT && has_offsets(set))
        rc = error_set(err, ERROR_IMPOSSIBLE,
                       "it holds slices, and a .ckpt file cannot say where they lie; fetch "
                       "weights.ckpt or weights.tar?pack=ranks&layout=source&format=ckpt");
    else if (format != stored_format(file) || changes_tensors(request) || request->crc ||
             request->output_key.size || encrypted)
        rc = weights_file_new(inputs, set, format, out, err);
    else
        rc = byte_source_new_original(file, out, err);
    tensor_set_close(set);
    return rc;
}

/* The one that model= names, or else the main one; NULL if there is none. */
static const struct model_record *meant_model(const struct view_inputs *inputs)
{
    const struct version_record *record = &inputs->contents->record;

    if (inputs->request.model)
        return contents_find_model(inputs->contents, inputs->request.model);
    return record->has_main ? record->models : NULL;
}

/* The PyTorch files of other models, such as optimizer.pt, pass as they are. */
static bool is_converted(const struct view_inputs *inputs, const struct model_record *model)
{
    return model == meant_model(inputs) ||
           stored_format(contents_find_file(inputs->contents, model->sources->path)) !=
               VIEW_FORMAT_NONE;
}

static bool is_config_of_a_model(const struct view_inputs *inputs, const char *path)
{
    const struct version_record *record = &inputs->contents->record;

    for (size_t i = 0; i < record->model_count; i++) {
        const char *config = record->models[i].folder.config;

        if (config && strcmp(config, path) == 0 && is_converted(inputs, &record->models[i]))
            return true;
    }
    return false;
}

/* The model that the request means, if the file is one of its PyTorch files; else NULL. */
static const struct model_record *find_pytorch_owner(const struct view_inputs *inputs,
                                                     const struct file_row *file)
{
    const struct model_record *model = meant_model(inputs);

    if (!input_is_pytorch(file))
        return NULL;
    for (size_t i = 0; model && i < model->source_count; i++) {
        if (strcmp(model->sources[i].path, file->path) == 0)
            return model;
    }
    return NULL;
}

/* ckptd writes no pickles, and none of the metadata that ties several together. */
static int check_pytorch_converts(const struct view_request *request,
                                  const struct model_record *model, const char *path,
                                  struct error *err)
{
    if (model->described.data || (model->source_count > 1 && !model->ranked))
        return error_set(err, ERROR_IMPOSSIBLE,
                         "\"%s\" is only a part of a PyTorch model, and cannot be converted on its "
                         "own; fetch weights.safetensors or weights.tar?pack=hf",
                         path);
    if (!request->format)
        return error_set(
            err, ERROR_IMPOSSIBLE,
            "\"%s\" is a torch.save file, which ckptd does not write; add format=safetensors",
            path);
    return 0;
}

/* `file` lives in the folder's arena. */
static int add_converted(struct file_set *folder, const struct file_row *file,
                         struct rewrite_notes *notes, struct error *err)
{
    const struct contents *contents = folder->inputs->contents;
    enum file_use use = contents_use(contents, contents_find_file(contents, file->path));
    const struct model_record *owner = find_pytorch_owner(folder->inputs, file);

    if (owner && check_pytorch_converts(&folder->inputs->request, owner, file->path, err) < 0)
        return -1;
    if (owner || stored_format(file))
        return file_set_add(folder, rewrites_converted_path(folder, file->path, err),
                            build_converted, file, err);
    if (use == USE_INDEX)
        return rewrites_add_index(folder, file, notes, err);
    if (use == USE_LAYOUT)
        return rewrites_add_layout(folder, file, notes, err);
    if (use == USE_CONFIG && is_config_of_a_model(folder->inputs, file->path))
        return rewrites_add_config(folder, file->path, file, err);
    return file_set_add_original(folder, file->path, file, err);
}

/* `named` has the names in the model's strategy. State that it does not name is cut as its weight
 * is, so no tensor that is cut may change its name either. */
static int check_strategy_fits(const struct view_inputs *inputs, const struct table *named,
                               struct error *err)
{
    const struct model *model = inputs->model;

    for (const struct model_tensor *tensor = model->tensors;
         tensor < model->tensors + model->tensor_count; tensor++) {
        const char *name = tensor->tensor.name;
        const struct named_expr *kept = tensor_set_find(inputs->chosen, name);
        bool admitted = inputs_admits(inputs, name);
        size_t index = 0;
        bool is_named = table_get_text(named, name, &index);

        if (kept && leaf_first(kept->expr)->source == tensor)
            continue;
        if (admitted ? is_named || tensor->slice_count > 1
                     : is_named && !layout_tensor_is_optional(model->layout, index))
            return error_set(err, ERROR_IMPOSSIBLE,
                             "the folder's strategy cuts tensor \"%.300s\", which %s; fetch "
                             "weights.tar?pack=ranks&layout=source, or leave the strategy out "
                             "with files=",
                             name, admitted ? "name_map= renames" : "the filters leave out");
    }
    return 0;
}

/* Plans the model as a whole, which refuses filters that leave nothing of it, and two files'
 * tensors that get one name. *refusal says why the name map does not apply, or has CODE_NONE. */
static int check_model(const struct view_inputs *inputs, const struct model_record *record,
                       bool has_strategy, struct error *refusal, struct error *err)
{
    struct view_request request = inputs->request;
    struct view_inputs own;
    struct table named = {0};

    request.model = record->name;

    int rc = inputs_init(&own, inputs->version, &request, err);

    if (rc == 0 && inputs_prepare(&own, err) < 0)
        rc = error_wrap(err, "model '%s'", record->name);
    *refusal = inputs_refusal(&own) ? *inputs_refusal(&own) : (struct error){0};
    if (rc == 0 && has_strategy && layout_kind(own.model->layout) == LAYOUT_STRATEGY) {
        for (size_t i = 0; rc == 0 && i < layout_tensor_count(own.model->layout); i++)
            rc = table_put_text(&named, layout_tensor_name(own.model->layout, i), i, err);
        if (rc == 0)
            rc = check_strategy_fits(&own, &named, err);
    }
    table_release(&named);
    inputs_release(&own);
    view_request_release(&request);
    return rc;
}

static bool has_wanted_file(const struct view_inputs *inputs, const bool *of_model,
                            const struct model_record *model)
{
    for (size_t i = 0; i < model->source_count; i++) {
        if (is_wanted(inputs, of_model, model->sources[i].path))
            return true;
    }
    return false;
}

/* Only the names of safetensors files tell the models of one folder apart. */
static int check_stays_apart(struct table *folders, const struct model_record *models, size_t index,
                             struct error *err)
{
    size_t other = 0;

    if (table_get_text(folders, models[index].folder.path, &other))
        return error_set(err, ERROR_IMPOSSIBLE,
                         "as .ckpt files in one folder, the models '%s' and '%s' would be read as "
                         "one; pick one of them with model= or files=",
                         models[other].name, models[index].name);
    return table_put_text(folders, models[index].folder.path, index, err);
}

static int check_models(const struct view_inputs *inputs, const bool *of_model, bool has_strategy,
                        struct error *err)
{
    const struct view_request *request = &inputs->request;
    const struct version_record *record = &inputs->contents->record;
    bool filters = request->include.count || request->exclude.count;
    struct table folders = {0};
    struct error refusal = {0};
    const char *passed = NULL;
    bool applies = false, converted = false;
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < record->model_count; i++) {
        const struct model_record *model = &record->models[i];

        if (!has_wanted_file(inputs, of_model, model))
            continue;
        if (!is_converted(inputs, model)) {
            passed = passed ? passed : model->name;
            continue;
        }
        converted = true;
        if (request->format == VIEW_CKPT)
            rc = check_stays_apart(&folders, record->models, i, err);
        if (rc == 0 && model->readiness == MODEL_READY && (request->name_map || filters))
            rc = check_model(inputs, model, has_strategy, &refusal, err);
        /* A model that cannot be read as a whole may be the one that the map is for. */
        applies |= refusal.code == CODE_NONE || model->readiness != MODEL_READY;
    }
    table_release(&folders);
    if (passed && !converted)
        return error_set(
            err, ERROR_IMPOSSIBLE,
            "model '%s' is in PyTorch's files and is not the main model; name it with model=, or "
            "fetch weights.tar?pack=hf",
            passed);
    if (rc == 0 && !applies && refusal.code != CODE_NONE) {
        *err = refusal;
        return -1;
    }
    return rc;
}

static int check_paths_distinct(const struct file_set *folder, struct error *err)
{
    struct table seen = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < folder->count; i++) {
        const char *path = folder->files[i].path;

        if (table_get_text(&seen, path, NULL))
            rc = error_set(err, ERROR_CONFLICT,
                           "two files would both become \"%s\"; pick one with files=", path);
        else
            rc = table_put_text(&seen, path, i, err);
    }
    table_release(&seen);
    return rc;
}

static void remove_emptied(struct file_set *folder, const struct table *emptied)
{
    size_t count = 0;

    for (size_t i = 0; i < folder->count; i++) {
        if (!folder->files[i].build || !table_get_text(emptied, folder->files[i].path, NULL))
            folder->files[count++] = folder->files[i];
    }
    folder->count = count;
}

/* `notes` is NULL if nothing is converted. */
static int add_files(struct file_set *folder, const bool *of_model, struct rewrite_notes *notes,
                     struct error *err)
{
    const struct view_inputs *inputs = folder->inputs;
    const struct file_row *files;
    size_t count;

    if (version_list_files(inputs->version, &folder->arena, &files, &count, err) < 0)
        return -1;
    for (const struct file_row *file = files; file < files + count; file++) {
        if (is_wanted(inputs, of_model, file->path) &&
            (notes ? add_converted(folder, file, notes, err)
                   : file_set_add_original(folder, file->path, file, err)) < 0)
            return -1;
    }
    if (folder->count == 0 && of_model)
        return error_set_code(err, CODE_NOTHING_SELECTED,
                              "files= matches no file of model '%s'; it matches whole uploaded "
                              "paths, which the manifest lists, and * stands for any text",
                              inputs->request.model);
    if (folder->count == 0 && count > 0)
        return error_set_code(err, CODE_NOTHING_SELECTED,
                              "files= matches no file; it matches whole paths, such as \"%s\", and "
                              "* stands for any text",
                              files[0].path);
    return 0;
}

int uploaded_folder_fill(struct file_set *folder, struct error *err)
{
    struct view_inputs *inputs = folder->inputs;
    struct rewrite_notes notes = {0};
    const bool *of_model = NULL;
    int rc = -1;

    if (inputs->request.model && (inputs_load_contents(inputs, err) < 0 ||
                                  model_files_mark(inputs, &folder->arena, &of_model, err) < 0))
        return -1;
    if (!converts(&inputs->request))
        return add_files(folder, of_model, NULL, err);
    if (inputs_load_contents(inputs, err) == 0 && add_files(folder, of_model, &notes, err) == 0 &&
        check_paths_distinct(folder, err) == 0)
        rc = check_models(inputs, of_model, notes.has_strategy, err);
    remove_emptied(folder, &notes.emptied);
    table_release(&notes.emptied);
    return rc;
}
