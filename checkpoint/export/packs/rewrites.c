#include "checkpoint/export/packs/rewrites.h"

#include <string.h>

#include "base/checked.h"
#include "base/json.h"
#include "base/text.h"
#include "checkpoint/export/files/files.h"
#include "checkpoint/record/file_reader.h"
#include "checkpoint/survey/input.h"
#include "checkpoint/survey/paths.h"
#include "formats/hf_config.h"
#include "formats/weight_index.h"
#include "layouts/mindspore/mindformers.h"
#include "layouts/mindspore/strategy.h"

/* One index or layout on its way into a folder. */
struct rewriting {
    struct file_set *folder;
    const struct file_row *file;
    struct rewrite_notes *notes;
    struct buffer text;
    struct tensor_changes changes; /* Of the weights files that it names. */
    size_t weights_count;          /* How many of those the version has. */
    struct arena arena;
    json_t *rewritten; /* NULL while the uploaded bytes still fit. */
};

static struct bytes text_of(const struct rewriting *work)
{
    return (struct bytes){work->text.data, work->text.size};
}

static int rewriting_start(struct rewriting *work, struct file_set *folder,
                           const struct file_row *file, struct rewrite_notes *notes,
                           struct error *err)
{
    *work = (struct rewriting){.folder = folder, .file = file, .notes = notes};
    return file_read_whole(folder->inputs->store, file->seq, LIMIT_DOCUMENT, &work->text, err);
}

/* Adds the file unless `rc` is a failure, and releases the rest. */
static int rewriting_finish(struct rewriting *work, int rc, struct error *err)
{
    const char *path = work->file->path;

    if (rc == 0)
        rc = work->rewritten
                 ? file_set_add_json(work->folder, path, json_incref(work->rewritten), err)
                 : file_set_add_original(work->folder, path, work->file, err);
    json_decref(work->rewritten);
    tensor_changes_release(&work->changes);
    arena_release(&work->arena);
    buffer_release(&work->text);
    return rc < 0 ? error_wrap(err, "%s", path) : 0;
}

/* `name` is relative to the folder of the file that is rewritten. */
static int note_changes(struct rewriting *work, const char *name, struct error *err)
{
    const struct view_inputs *inputs = work->folder->inputs;
    const char *own = work->file->path;
    const char *path =
        arena_format(&work->arena, err, "%.*s%s", (int)path_folder_size(own), own, name);
    const struct file_row *file = path ? contents_find_file(inputs->contents, path) : NULL;
    bool emptied = false;

    if (!file || contents_use(inputs->contents, file) != USE_WEIGHTS || input_is_pytorch(file))
        return path ? 0 : -1;
    work->weights_count++;
    if (tensor_changes_of_file(inputs, file, &work->arena, &work->changes, &emptied, err) < 0)
        return -1;
    if (!emptied)
        return 0;
    path = rewrites_converted_path(work->folder, file->path, err);
    return path ? table_put_text(&work->notes->emptied, path, 0, err) : -1;
}

int rewrites_add_config(struct file_set *folder, const char *path, const struct file_row *file,
                        struct error *err)
{
    const struct view_inputs *inputs = folder->inputs;
    struct buffer old = {0}, new = {0};
    int rc = 0;

    if (!inputs->request.dtype)
        return file_set_add_original(folder, path, file, err);
    if (file_read_whole(inputs->store, file->seq, LIMIT_DOCUMENT, &old, err) < 0 ||
        hf_config_state_dtype((struct bytes){old.data, old.size}, inputs->request.dtype, &new,
                              err) < 0)
        rc = error_wrap(err, "%s", file->path);
    else if (strcmp(buffer_text(&old), buffer_text(&new)) == 0)
        rc = file_set_add_original(folder, path, file, err);
    else
        rc = file_set_add_bytes(folder, path, (struct bytes){new.data, new.size}, err);
    buffer_release(&old);
    buffer_release(&new);
    return rc;
}

const char *rewrites_converted_path(struct file_set *folder, const char *path, struct error *err)
{
    static const char *const extensions[] = {".ckpt", ".safetensors", ".pt", ".pth"};
    enum view_format format = folder->inputs->request.format;
    size_t stem = strlen(path);

    if (!format)
        return path;
    for (size_t i = 0; i < COUNT_OF(extensions); i++) {
        if (text_ends_with_nocase(path, extensions[i]))
            stem = strlen(path) - strlen(extensions[i]);
    }
    return arena_format(&folder->arena, err, "%.*s.%s", (int)stem, path,
                        weights_file_extension(format));
}

static int convert_weight_map(struct rewriting *work, const struct weight_index *index,
                              json_t **out, struct error *err)
{
    const char **files = arena_alloc(&work->arena, index->file_count, sizeof *files, err);

    for (size_t i = 0; files && i < index->file_count; i++) {
        files[i] = rewrites_converted_path(work->folder, index->files[i], err);
        if (!files[i])
            return -1;
    }
    if (!files)
        return -1;

    json_t *map = json_object();

    for (size_t i = 0; i < index->entry_count; i++) {
        const char *name = tensor_changes_of(&work->changes, index->entries[i].tensor).name;

        if (name)
            json_put(&map, name, json_string(files[index->entries[i].file]));
    }
    return json_take(map, out, err);
}

static int rewrite_index(struct rewriting *work, const struct weight_index *index,
                         struct error *err)
{
    bool casts = work->folder->inputs->request.dtype != DTYPE_NONE;
    json_t *document = NULL, *map = NULL;
    int rc = -1;

    if (json_parse(text_of(work), &document, err) == 0 &&
        convert_weight_map(work, index, &map, err) == 0) {
        const json_t *old = json_object_get(document, "weight_map");

        /* The sum of the tensors' sizes is optional, and a stale one would mislead. */
        if (old && (casts || json_object_size(old) != json_object_size(map)))
            json_object_del(json_object_get(document, "metadata"), "total_size");
        if (!casts && json_equal(map, old ? old : document)) {
            rc = 0;
        } else if (old) {
            json_put(&document, "weight_map", json_incref(map));
            rc = json_take(json_incref(document), &work->rewritten, err);
        } else {
            rc = json_take(json_incref(map), &work->rewritten, err);
        }
    }
    json_decref(map);
    json_decref(document);
    return rc;
}

int rewrites_add_index(struct file_set *folder, const struct file_row *file,
                       struct rewrite_notes *notes, struct error *err)
{
    struct weight_index index = {0};
    struct rewriting work;
    int rc = rewriting_start(&work, folder, file, notes, err);

    /* Some other file of such a name passes as it is, and so does an index of pickles. */
    if (rc == 0 && weight_index_parse(text_of(&work), &index, err) < 0)
        return rewriting_finish(&work, err->kind == ERROR_BAD_FORMAT ? 0 : -1, err);
    for (size_t i = 0; rc == 0 && i < index.file_count; i++)
        rc = note_changes(&work, index.files[i], err);
    if (rc == 0 && work.weights_count > 0)
        rc = rewrite_index(&work, &index, err);
    weight_index_release(&index);
    return rewriting_finish(&work, rc, err);
}

static int rewrite_metadata(struct rewriting *work, const struct layout *layout, struct error *err)
{
    for (size_t i = 0; i < mindformers_file_count(layout); i++) {
        if (note_changes(work, mindformers_file_name(layout, i), err) < 0)
            return -1;
    }
    if (work->weights_count > 0 && work->folder->inputs->request.format == VIEW_CKPT)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "it can describe only safetensors files; for .ckpt files, fetch "
                         "weights.ckpt or weights.tar?pack=ranks&layout=source&format=ckpt");
    if (work->changes.count == 0)
        return 0;
    return mindformers_rewrite(text_of(work), &work->changes, &work->rewritten, err);
}

int rewrites_add_layout(struct file_set *folder, const struct file_row *file,
                        struct rewrite_notes *notes, struct error *err)
{
    enum strategy_file_kind kind = STRATEGY_FILE_NONE;
    struct layout *layout = NULL;
    struct rewriting work;

    /* Commit read no larger file, so this one describes nothing. */
    if (file->bytes > LIMIT_DOCUMENT)
        return file_set_add_original(folder, file->path, file, err);

    int rc = rewriting_start(&work, folder, file, notes, err);

    if (rc == 0)
        rc = mindformers_parse(text_of(&work), &layout, err);
    if (rc == 0 && layout)
        rc = rewrite_metadata(&work, layout, err);
    else if (rc == 0 && !notes->has_strategy)
        rc = strategy_identify(text_of(&work), &kind, err);
    notes->has_strategy |= kind == STRATEGY_FILE_STRATEGY;
    layout_free(layout);
    return rewriting_finish(&work, rc, err);
}
