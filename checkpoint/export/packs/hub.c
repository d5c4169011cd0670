#include "checkpoint/export/packs/hub.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"
#include "checkpoint/export/packs/hf.h"
#include "checkpoint/export/packs/shards.h"
#include "checkpoint/export/view_parts.h"
#include "checkpoint/survey/peft.h"

/* The hub's folder is the union of several file sets: one of uploaded files, and one for each model
 * whose weights are written afresh. A request for a file opens only the set that has its path, so a
 * config is served even where the weights are refused. */
struct hub_part {
    const char *kind; /* Names `fill` in the cache. */
    file_set_fill *fill;
    const char *model;
    struct model_folder place; /* Of the weights; unset in the first part. */
};

struct hub_parts {
    const struct contents *contents;
    struct hub_part *items;
    size_t count;
    struct arena arena;
};

static bool has_large_file(const struct contents *contents, const struct model_record *model,
                           uint64_t limit)
{
    for (size_t i = 0; i < model->source_count; i++) {
        if ((uint64_t)contents_find_file(contents, model->sources[i].path)->bytes > limit)
            return true;
    }
    return false;
}

/* Whether the model's shards would take the place of another model's file. */
static bool would_displace(const struct version_record *record, const struct model_record *model)
{
    for (const struct model_record *other = record->models;
         other < record->models + record->model_count; other++) {
        if (other != model && hf_place_has_path(&model->folder, other->sources->path))
            return true;
    }
    return false;
}

/* Whether a model of a folder that is otherwise served as it was uploaded is cut into shards. */
static bool needs_shards(const struct store *store, const struct contents *contents,
                         const struct model_record *model)
{
    return has_large_file(contents, model, store->hub_file_bytes) && !model->ranked &&
           model->readiness == MODEL_READY && strcmp(model->folder.stem, PEFT_STEM) != 0 &&
           file_kind_from_name(contents_find_file(contents, model->sources->path)->format) ==
               FILE_KIND_SAFETENSORS &&
           !would_displace(&contents->record, model);
}

static void mark_replaced(const struct contents *contents, const struct model_record *model,
                          bool *replaced)
{
    for (size_t i = 0; i < model->source_count; i++)
        replaced[contents_find_file(contents, model->sources[i].path) - contents->files] = true;
    for (size_t i = 0; i < contents->file_count; i++)
        replaced[i] |= hf_place_has_path(&model->folder, contents->files[i].path);
}

static int fill_uploaded(struct file_set *folder, struct error *err)
{
    if (inputs_load_contents(folder->inputs, err) < 0)
        return -1;

    const struct contents *contents = folder->inputs->contents;
    bool *replaced = arena_alloc(&folder->arena, contents->file_count, sizeof *replaced, err);

    if (!replaced)
        return -1;
    for (size_t i = 0; i < contents->record.model_count; i++) {
        if (needs_shards(folder->inputs->store, contents, &contents->record.models[i]))
            mark_replaced(contents, &contents->record.models[i], replaced);
    }
    for (size_t i = 0; i < contents->file_count; i++) {
        const struct file_row *file = &contents->files[i];

        if (!replaced[i] &&
            file_set_add_original(folder, arena_strdup(&folder->arena, file->path, err), file,
                                  err) < 0)
            return -1;
    }
    return 0;
}

static int fill_shards(struct file_set *folder, struct error *err)
{
    struct view_inputs *inputs = folder->inputs;

    if (inputs_prepare(inputs, err) < 0 || shards_open_whole(folder, err) < 0)
        return -1;
    return hf_add_shards(
        folder, &contents_find_model(inputs->contents, inputs->request.model)->folder, err);
}

static int fill_side_files(struct file_set *folder, struct error *err)
{
    return inputs_load_contents(folder->inputs, err) < 0 ? -1 : hf_add_side_files(folder, err);
}

static int fill_weights(struct file_set *folder, struct error *err)
{
    return inputs_prepare(folder->inputs, err) < 0 ? -1 : hf_add_weights(folder, err);
}

static void add_part(struct hub_parts *parts, struct hub_part part)
{
    parts->items[parts->count++] = part;
}

/* Whatever the outcome, the caller ends the zeroed `parts` with release_parts. */
static int find_parts(struct version *version, const char *name, struct hub_parts *parts,
                      struct error *err)
{
    const struct model_record *model;

    if (contents_open(version, &parts->contents, err) < 0)
        return -1;

    const struct version_record *record = &parts->contents->record;

    parts->items = arena_alloc(&parts->arena, record->model_count + 1, sizeof *parts->items, err);
    if (!parts->items)
        return -1;
    if (record->loads_as_uploaded && !name) {
        add_part(parts, (struct hub_part){.kind = "hub's uploaded files", .fill = fill_uploaded});
        for (model = record->models; model < record->models + record->model_count; model++) {
            if (needs_shards(version->store, parts->contents, model))
                add_part(parts, (struct hub_part){"hub's shards", fill_shards, model->name,
                                                  model->folder});
        }
        return 0;
    }
    if (contents_choose(parts->contents, name, &model, err) < 0)
        return -1;
    add_part(parts,
             (struct hub_part){.kind = "hub's side files", .fill = fill_side_files, .model = name});
    add_part(parts, (struct hub_part){"hub's weights", fill_weights, name,
                                      hf_built_place(&model->folder)});
    return 0;
}

static void release_parts(struct hub_parts *parts)
{
    arena_release(&parts->arena);
    contents_close(parts->contents);
}

/* Whatever the outcome, the caller ends *out, which starts as NULL, with view_close. */
static int open_part(struct version *version, const struct hub_part *part, struct view **out,
                     struct error *err)
{
    const struct view_request request = {
        .subject = VIEW_WEIGHTS_TAR,
        .pack = VIEW_PACK_HF,
        .format = VIEW_SAFETENSORS,
        .rank = VIEW_NO_RANK,
        .model = part->model,
        /* A shard's size leaves its header out, so there must be room to spare. */
        .shard_bytes = min_u64(HF_SHARD_BYTES, div_ceil_u64(version->store->hub_file_bytes, 2)),
    };

    if (view_new(version, &request, out, err) < 0)
        return -1;
    return file_set_open(&(*out)->inputs, part->kind, part->fill, &(*out)->folder, err);
}

struct hub_listing {
    struct hub_file *files;
    size_t count, capacity;
};

static int list_files(const struct file_set *folder, struct arena *arena,
                      struct hub_listing *listing, struct error *err)
{
    if (arena_reserve(arena, &listing->files, &listing->capacity,
                      listing->count + folder->count + 1, sizeof *listing->files, err) < 0)
        return -1;
    for (size_t i = 0; i < folder->count; i++) {
        struct hub_file *file = &listing->files[listing->count++];

        *file = (struct hub_file){.path = arena_strdup(arena, folder->files[i].path, err),
                                  .size = folder->files[i].size};
        if (!file->path)
            return -1;
        digest_to_hex(&folder->files[i].identity, file->etag);
    }
    return 0;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct hub_file *)a)->path, ((const struct hub_file *)b)->path);
}

int hub_folder_list(struct version *version, struct arena *arena, struct hub_file **files,
                    size_t *count, struct error *err)
{
    struct hub_listing listing = {0};
    struct hub_parts parts = {0};
    int rc = find_parts(version, NULL, &parts, err);

    for (size_t i = 0; rc == 0 && i < parts.count; i++) {
        struct view *view = NULL;

        rc = open_part(version, &parts.items[i], &view, err);
        if (rc == 0)
            rc = list_files(view->folder, arena, &listing, err);
        view_close(view);
    }
    release_parts(&parts);
    if (rc < 0)
        return -1;
    if (listing.count > 0)
        qsort(listing.files, listing.count, sizeof *listing.files, compare_paths);
    *files = listing.files;
    *count = listing.count;
    return 0;
}

static const struct hub_part *part_with(const struct hub_parts *parts, const char *path)
{
    for (size_t i = 1; i < parts->count; i++) {
        if (hf_place_has_path(&parts->items[i].place, path))
            return &parts->items[i];
    }
    return parts->items;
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

int hub_folder_open(struct version *version, const char *model, const char *path, struct view **out,
                    struct error *err)
{
    struct hub_parts parts = {0};
    struct view *view = NULL;
    int rc = -1;

    if (find_parts(version, model, &parts, err) == 0 &&
        open_part(version, part_with(&parts, path), &view, err) == 0)
        rc = open_path(view, path, err);
    release_parts(&parts);
    if (rc == 0)
        *out = view;
    else
        view_close(view);
    return rc;
}
