#include "checkpoint/survey/side_files.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/survey/peft.h"
#include "checkpoint/survey/steps.h"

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
