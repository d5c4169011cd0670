#include "checkpoint/survey/side_files.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/survey/hugging_face.h"
#include "checkpoint/survey/mindformers.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/survey/peft.h"
#include "checkpoint/survey/steps.h"

static enum file_use use_of(const struct survey_input *in, const struct file_row *file)
{
    enum file_use use = hf_file_use(text_base_name(file->path));
    struct error too_large;
    int64_t rank;

    if (input_is_weights(file) && !input_is_pytorch(file))
        return USE_WEIGHTS;
    if ((file_kind_from_name(file->format) != FILE_KIND_OTHER && !input_is_pytorch(file)) ||
        mindformers_is_metadata(in, file) ||
        (text_ends_with_nocase(file->path, ".json") && strcasestr(file->path, "strategy")))
        return USE_LAYOUT;
    if (indexes_is_named(file->path))
        return USE_INDEX;
    if (use != USE_CONFIG && use != USE_ADAPTER_CONFIG && use != USE_TOKENIZER &&
        (path_rank(file->path, &rank, &too_large) < 0 || rank != RANK_NONE))
        return USE_RANK_STATE;
    return path_is_hidden(file->path) ? USE_HIDDEN : use;
}

static int record_uses(const struct survey *survey, struct arena *arena, struct bytes *out,
                       struct error *err)
{
    const struct survey_input *in = survey->in;
    uint8_t *uses = arena_alloc(arena, in->file_count, 1, err);

    if (!uses)
        return -1;
    for (size_t i = 0; i < in->file_count; i++)
        uses[i] = (uint8_t)use_of(in, &in->files[i]);
    for (size_t i = 0; i < survey->count; i++) {
        const struct candidate *candidate = &survey->candidates[i];

        /* Beside the main model, a pickle goes by its name. */
        if (candidate->pickled && !(i == 0 && survey->has_main))
            continue;
        for (size_t k = 0; k < candidate->file_count; k++) {
            if (input_is_pytorch(candidate->files[k].row))
                uses[candidate->files[k].row - in->files] = USE_WEIGHTS;
        }
    }
    for (size_t i = 0; i < survey->strategies.count; i++)
        uses[input_find(in, survey->strategies.files[i].path) - in->files] = USE_LAYOUT;
    *out = (struct bytes){uses, in->file_count};
    return 0;
}

static size_t depth_of(const char *path)
{
    size_t depth = 0;

    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

/* The config.json nearest the top, among those that lie beside no model. */
static struct model_folder find_spare_config(const struct survey_input *in, struct bytes uses,
                                             const struct table *model_folders)
{
    const struct file_row *best = NULL, *rival = NULL;

    for (const struct file_row *file = in->files; file < in->files + in->file_count; file++) {
        if (uses.data[file - in->files] != USE_CONFIG ||
            table_get(model_folders, file->path, path_folder_size(file->path), NULL))
            continue;
        if (!best || depth_of(file->path) < depth_of(best->path)) {
            best = file;
            rival = NULL;
        } else if (depth_of(file->path) == depth_of(best->path) &&
                   !digest_equal(&file->digest, &best->digest)) {
            rival = file;
        }
    }
    return (struct model_folder){"", HF_DEFAULT_STEM, "", best ? best->path : NULL,
                                 rival ? rival->path : NULL};
}

/* The file of that name in the folder, or nearest above it. */
static const struct file_row *find_upwards(const struct survey_input *in, const char *folder,
                                           const char *name)
{
    size_t size = strlen(folder);
    const struct file_row *file;

    while (!(file = input_find_in(in, folder, size, name)) && size > 0)
        size = path_parent_size(folder, size);
    return file;
}

/* Rank files and loose files take their stem from the config that lies with them. */
static const char *infer_stem(const struct survey_input *in, const char *folder)
{
    const struct file_row *adapter = find_upwards(in, folder, PEFT_CONFIG);

    return adapter && !find_upwards(in, folder, HF_CONFIG) ? PEFT_STEM : HF_DEFAULT_STEM;
}

static const char *common_folder(const struct candidate *candidate, struct arena *arena,
                                 struct error *err)
{
    const char *path = candidate->index ? candidate->index->path : candidate_path(candidate);
    size_t size = path_folder_size(path);

    for (size_t i = 0; i < candidate->file_count; i++)
        size = path_common_size(candidate->files[i].row->path, path, size);
    return arena_copy(arena, path, size, err);
}

static int record_folder(const struct survey_input *in, const struct candidate *candidate,
                         struct arena *arena, struct model_folder *out, struct error *err)
{
    const char *path = common_folder(candidate, arena, err);
    const char *variant = arena_strdup(arena, candidate->variant ? candidate->variant : "", err);
    const struct file_row *config;

    if (!path || !variant)
        return -1;
    *out = (struct model_folder){.path = path, .variant = variant};
    out->stem = candidate->stem ? candidate->stem : infer_stem(in, path);
    config = strcmp(out->stem, PEFT_STEM) == 0 ? NULL : find_upwards(in, path, HF_CONFIG);
    out->config = config ? config->path : NULL;
    return 0;
}

static int record_folders(const struct survey_input *in, const struct candidate *const *candidates,
                          struct arena *arena, struct version_record *record, struct error *err)
{
    struct table model_folders = {0};
    struct model_folder spare;
    size_t owners = 0; /* Models that a config may describe. */
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < record->model_count; i++) {
        struct model_folder *folder = &record->models[i].folder;

        rc = record_folder(in, candidates[i], arena, folder, err);
        if ((candidates[i]->pickled || candidate_is_described(candidates[i])) &&
            !candidates[i]->stem && !(i == 0 && record->has_main))
            continue;
        owners++;
        if (rc == 0 && folder->config)
            rc = table_put_text(&model_folders, folder->path, i, err);
    }
    spare = find_spare_config(in, record->uses, &model_folders);
    table_release(&model_folders);
    /* A job may keep its config in a folder of its own. Beside a stem, it would be another's. */
    for (size_t i = 0; rc == 0 && i < record->model_count; i++) {
        struct model_folder *folder = &record->models[i].folder;

        if (!folder->config && strcmp(folder->stem, HF_DEFAULT_STEM) == 0 &&
            (owners == 1 || !candidates[i]->stem)) {
            folder->config = spare.config;
            folder->rival_config = spare.rival_config;
        }
    }
    record->folder = record->has_main ? record->models->folder : spare;
    return rc;
}

int side_files_record(const struct survey *survey, const struct candidate *const *candidates,
                      struct arena *arena, struct version_record *record, struct error *err)
{
    const struct survey_input *in = survey->in;

    if (record_uses(survey, arena, &record->uses, err) < 0 ||
        record_folders(in, candidates, arena, record, err) < 0)
        return -1;
    record->loads_as_uploaded =
        !record->has_main ||
        hf_loads_as_uploaded(in, candidates[0], record->models, in->glob != NULL);
    record->surveyed = true;
    return 0;
}

struct side_listing {
    const struct version_record *record;
    const struct file_row *files;
    const struct model_folder *folder;
    struct table folders; /* Those of the other models, each with whether all in it are modules. */
    struct table modules; /* The paths of the modules' weights. */
    struct table listed;
    struct side_file *items;
    size_t count;
};

static int list_file(struct side_listing *listing, size_t file, const char *path, struct error *err)
{
    if (table_get_text(&listing->listed, path, NULL))
        return 0;
    listing->items[listing->count++] = (struct side_file){path, &listing->files[file]};
    return table_put_text(&listing->listed, path, file, err);
}

static int note_other_models(struct side_listing *listing, struct error *err)
{
    for (size_t i = 0; i < listing->record->model_count; i++) {
        const struct model_record *model = &listing->record->models[i];
        size_t modules = 1;

        /* The version's own folder is a copy of the main model's. */
        if (&model->folder == listing->folder ||
            (i == 0 && listing->record->has_main && listing->folder == &listing->record->folder))
            continue;
        table_get_text(&listing->folders, model->folder.path, &modules);
        if (table_put_text(&listing->folders, model->folder.path, modules && model->module, err) <
            0)
            return -1;
        for (size_t j = 0; model->module && j < model->source_count; j++) {
            if (table_put_text(&listing->modules, model->sources[j].path, i, err) < 0)
                return -1;
        }
    }
    return 0;
}

enum place { PLACE_OWN, PLACE_MODULE, PLACE_FOREIGN };

/* Where a file of the model's folder, or of one below it, lies. */
static enum place place_of(const struct side_listing *listing, const char *path)
{
    size_t top = strlen(listing->folder->path), size = path_folder_size(path), modules;
    enum place place = PLACE_OWN;
    struct step_name step;

    if (steps_read(path + top, size - top, &step) || path_home_size(path + top) < size - top)
        return PLACE_FOREIGN;
    for (; size > top; size = path_parent_size(path, size)) {
        if (!table_get(&listing->folders, path, size, &modules))
            continue;
        if (!modules)
            return PLACE_FOREIGN;
        place = PLACE_MODULE;
    }
    return place;
}

/* An adapter's config would make Transformers take the model for an adapter, and the other way. */
static bool is_own_config(const struct side_listing *listing, enum file_use use)
{
    return (use == USE_ADAPTER_CONFIG) == (strcmp(listing->folder->stem, PEFT_STEM) == 0);
}

static bool belongs_below(const struct side_listing *listing, size_t file)
{
    const char *path = listing->files[file].path, *inner = path + strlen(listing->folder->path);
    enum file_use use = listing->record->uses.data[file];
    enum place place = place_of(listing, path);

    if (place == PLACE_FOREIGN)
        return false;
    if (use == USE_WEIGHTS)
        return table_get_text(&listing->modules, path, NULL);
    if (use == USE_INDEX)
        return place == PLACE_MODULE;
    /* A module may have its weights in no other form, as 2_Dense/pytorch_model.bin. */
    if (use == USE_UNREAD_WEIGHTS)
        return place == PLACE_OWN && strchr(inner, '/') && text_ends_with(inner, "_model.bin");
    if (use == USE_CONFIG || use == USE_ADAPTER_CONFIG)
        return strchr(inner, '/') || is_own_config(listing, use);
    return use >= USE_CONFIG;
}

/* Adds what the folder that is the first `size` bytes of `path` hands down. Two tokenizers never
 * mix, so *has_tokenizer says whether a nearer folder had one. */
static int inherit(struct side_listing *listing, const char *path, size_t size, bool *has_tokenizer,
                   struct error *err)
{
    bool had_tokenizer = *has_tokenizer;

    for (size_t i = 0; i < listing->record->uses.size; i++) {
        const char *other = listing->files[i].path;
        enum file_use use = listing->record->uses.data[i];
        bool is_config = use == USE_CONFIG || use == USE_ADAPTER_CONFIG;

        if (!(use == USE_INHERITED || (use == USE_TOKENIZER && !had_tokenizer) ||
              (is_config && is_own_config(listing, use))) ||
            path_folder_size(other) != size || memcmp(other, path, size) != 0)
            continue;
        *has_tokenizer |= use == USE_TOKENIZER && !text_starts_with(other + size, "chat_template");
        if (list_file(listing, i, other + size, err) < 0)
            return -1;
    }
    return 0;
}

static int list_files(struct side_listing *listing, struct error *err)
{
    const char *folder = listing->folder->path, *config = listing->folder->config;
    size_t size = strlen(folder);
    bool has_tokenizer = false;

    if (note_other_models(listing, err) < 0 ||
        inherit(listing, folder, size, &has_tokenizer, err) < 0)
        return -1;
    for (size_t i = 0; i < listing->record->uses.size; i++) {
        const char *path = listing->files[i].path;

        if (text_starts_with(path, folder) && belongs_below(listing, i) &&
            list_file(listing, i, path + size, err) < 0)
            return -1;
    }
    if (config && strncmp(config, folder, path_folder_size(config)) != 0 &&
        inherit(listing, config, path_folder_size(config), &has_tokenizer, err) < 0)
        return -1;
    while (size > 0) {
        size = path_parent_size(folder, size);
        if (inherit(listing, folder, size, &has_tokenizer, err) < 0)
            return -1;
    }
    return 0;
}

static int compare_side_files(const void *a, const void *b)
{
    return strcmp(((const struct side_file *)a)->path, ((const struct side_file *)b)->path);
}

int side_files_list(const struct version_record *record, const struct file_row *files,
                    const struct model_folder *folder, struct arena *arena, struct side_file **out,
                    size_t *count, struct error *err)
{
    struct side_listing listing = {.record = record, .files = files, .folder = folder};
    int rc = -1;

    /* A file beside a config that lies below may be listed both there and at the top. */
    listing.items = arena_alloc(arena, record->uses.size, 2 * sizeof *listing.items, err);
    if (listing.items && list_files(&listing, err) == 0) {
        qsort(listing.items, listing.count, sizeof *listing.items, compare_side_files);
        *out = listing.items;
        *count = listing.count;
        rc = 0;
    }
    table_release(&listing.folders);
    table_release(&listing.modules);
    table_release(&listing.listed);
    return rc;
}
