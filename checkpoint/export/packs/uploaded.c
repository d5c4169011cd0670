/* The folder of files.tar. */
#include <string.h>

#include "base/json.h"
#include "base/table.h"
#include "base/text.h"
#include "checkpoint/export/files/files.h"
#include "checkpoint/export/packs/packs.h"
#include "checkpoint/record/file_reader.h"
#include "formats/weight_index.h"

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

/* The path with the format's extension in place of the other's. */
static const char *converted_path(const char *path, enum view_format format, struct arena *arena,
                                  struct error *err)
{
    size_t stem = strlen(path);

    if (text_ends_with_nocase(path, ".ckpt") || text_ends_with_nocase(path, ".safetensors"))
        stem = (size_t)(strrchr(path, '.') - path);
    return arena_format(arena, err, "%.*s.%s", (int)stem, path, weights_file_extension(format));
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
    if (format != stored_format(file) || changes_tensors(request) || request->crc ||
        request->output_key.size || encrypted)
        rc = weights_file_new(inputs, set, format, out, err);
    else
        rc = byte_source_new_original(file, out, err);
    tensor_set_close(set);
    return rc;
}

static int rename_as_in_files(const struct view_inputs *inputs, const char *const *names,
                              size_t count, struct arena *arena, struct renaming *out,
                              struct error *err)
{
    struct tensor_set *set;
    int rc;

    if (tensor_set_new(inputs, &set, err) < 0)
        return -1;
    rc = inputs->name_map ? tensor_set_learn_names(inputs, set, err) : 0;
    if (rc == 0)
        rc = inputs_rename(inputs, names, count, set->stored_names, arena, out, err);
    tensor_set_close(set);
    return rc;
}

static int convert_weight_map(const struct view_inputs *inputs, const struct weight_index *index,
                              struct arena *arena, json_t **out, struct error *err)
{
    const char **names = arena_alloc(arena, index->entry_count, sizeof *names, err);
    const char **files = arena_alloc(arena, index->file_count, sizeof *files, err);
    struct renaming renaming;
    size_t count = 0;

    if (!names || !files)
        return -1;
    for (size_t i = 0; i < index->file_count; i++) {
        const char *path = index->files[i];
        bool is_weights =
            text_ends_with_nocase(path, ".ckpt") || text_ends_with_nocase(path, ".safetensors");

        if (!is_weights) /* An index of pickles, which are not converted. */
            return 0;
        files[i] = inputs->request.format ? converted_path(path, inputs->request.format, arena, err)
                                          : path;
        if (!files[i])
            return -1;
    }
    for (size_t i = 0; i < index->entry_count; i++) {
        if (inputs_admits(inputs, index->entries[i].tensor))
            names[count++] = index->entries[i].tensor;
    }
    if (rename_as_in_files(inputs, names, count, arena, &renaming, err) < 0)
        return -1;

    json_t *map = json_object();

    for (size_t i = 0, next = 0; i < index->entry_count && next < count; i++) {
        if (index->entries[i].tensor == names[next])
            json_put(&map, renaming.names[next++], json_string(files[index->entries[i].file]));
    }
    return json_take(map, out, err);
}

/* Sets *out to the index as it must now read, or leaves it NULL if the file stays as it is. */
static int convert_index(struct file_set *folder, struct bytes text, json_t **out,
                         struct error *err)
{
    const struct view_request *request = &folder->inputs->request;
    struct weight_index index = {0};
    json_t *document = NULL, *map = NULL;
    int rc = -1;

    if (weight_index_parse(text, &index, err) < 0)
        return err->kind == ERROR_BAD_FORMAT ? 0 : -1; /* Some other file of such a name. */
    if (json_parse(text, &document, err) == 0 &&
        convert_weight_map(folder->inputs, &index, &folder->arena, &map, err) == 0) {
        const json_t *old = json_object_get(document, "weight_map");

        /* The sum of the tensors' sizes is optional, and a stale one would mislead. */
        if (old && (request->dtype || json_object_size(old) != json_object_size(map)))
            json_object_del(json_object_get(document, "metadata"), "total_size");
        if (!map || (!request->dtype && json_equal(map, old ? old : document))) {
            rc = 0;
        } else if (old) {
            json_put(&document, "weight_map", json_incref(map));
            rc = json_take(json_incref(document), out, err);
        } else {
            rc = json_take(json_incref(map), out, err);
        }
    }
    json_decref(map);
    json_decref(document);
    weight_index_release(&index);
    return rc;
}

static int add_index(struct file_set *folder, const struct file_row *file, struct error *err)
{
    struct buffer text = {0};
    json_t *converted = NULL;
    int rc = file_read_whole(folder->inputs->store, file->seq, LIMIT_DOCUMENT, &text, err);

    if (rc == 0)
        rc = convert_index(folder, (struct bytes){text.data, text.size}, &converted, err);
    buffer_release(&text);
    if (rc < 0)
        return error_wrap(err, "%s", file->path);
    return converted ? file_set_add_json(folder, file->path, converted, err)
                     : file_set_add_original(folder, file->path, file, err);
}

static int add_file(struct file_set *folder, const struct file_row *file, struct error *err)
{
    const struct view_request *request = &folder->inputs->request;
    const char *path = file->path;

    if (converts(request) && indexes_is_named(path))
        return add_index(folder, file, err);
    if (!converts(request) || !stored_format(file))
        return file_set_add_original(folder, path, file, err);
    if (request->format)
        path = converted_path(path, request->format, &folder->arena, err);
    return file_set_add(folder, path, build_converted, file, err);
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

int uploaded_folder_fill(struct file_set *folder, struct error *err)
{
    const struct view_inputs *inputs = folder->inputs;
    const struct view_globs *wanted = &inputs->request.files;
    const struct file_row *files;
    size_t count;

    if ((converts(&inputs->request) && version_require_committed(inputs->version, err) < 0) ||
        version_list_files(inputs->version, &folder->arena, &files, &count, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        if ((wanted->count == 0 || view_globs_match(wanted, files[i].path)) &&
            add_file(folder, &files[i], err) < 0)
            return -1;
    }
    if (folder->count == 0 && count > 0)
        return error_set_code(err, CODE_NOTHING_SELECTED,
                              "files= matches no file; it matches whole paths, such as \"%s\", and "
                              "* stands for any text",
                              files[0].path);
    return inputs->request.format ? check_paths_distinct(folder, err) : 0;
}
