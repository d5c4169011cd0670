#include "checkpoint/survey/recording.h"

#include <string.h>

#include "base/text.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/survey/hugging_face.h"
#include "checkpoint/survey/mindformers.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/survey/peft.h"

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

int recording_complete(const struct survey *survey, const struct candidate *const *candidates,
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
