#include "checkpoint/survey/indexes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/glob.h"
#include "base/name_sample.h"
#include "base/text.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/survey/mindspore.h"
#include "checkpoint/survey/paths.h"

bool indexes_is_named(const char *path)
{
    const char *name = text_base_name(path);

    return !path_is_macos_companion(path) &&
           (text_ends_with_nocase(name, ".index.json") ||
            text_ends_with_nocase(name, MINDSPORE_INDEX) || glob_match("*.index.*.json", name));
}

static bool is_unified(const char *path)
{
    return strcmp(text_base_name(path), MINDSPORE_INDEX) == 0;
}

/* Other programs also write *.index.json, so only a name that promises weights must parse. */
static int parse_index(const struct survey_input *in, const struct file_row *file,
                       struct weight_index *out, struct error *err)
{
    struct buffer body = {0};
    int rc = in->read(in->context, file, &body, err);

    if (rc == 0)
        rc = weight_index_parse((struct bytes){body.data, body.size}, out, err);
    buffer_release(&body);
    if (rc < 0 && (err->kind == ERROR_BAD_FORMAT || err->kind == ERROR_TOO_LARGE) &&
        !is_unified(file->path) && !strcasestr(text_base_name(file->path), "safetensors"))
        return 0;
    return rc < 0 ? error_wrap(err, "%s", file->path) : 0;
}

static bool names_weights(const struct weight_index *map)
{
    for (size_t i = 0; i < map->file_count; i++) {
        if (path_promises_weights(map->files[i]))
            return true;
    }
    return false;
}

static int add_index(const struct survey_input *in, const struct file_row *file, bool of_pickles,
                     struct arena *arena, struct index_list *list, struct error *err)
{
    struct shard_index *index;

    if (arena_reserve(arena, &list->items, &list->capacity, list->count + 1, sizeof *index, err) <
        0)
        return -1;
    index = &list->items[list->count];
    *index = (struct shard_index){.path = file->path, .of_pickles = of_pickles};
    if (parse_index(in, file, &index->map, err) < 0)
        return -1;
    if (index->map.file_count == 0 || names_weights(&index->map) == of_pickles) {
        weight_index_release(&index->map);
        return 0;
    }
    list->count++;
    index->tensor_counts = arena_alloc(arena, index->map.file_count, sizeof(size_t), err);
    if (!index->tensor_counts)
        return -1;
    for (size_t i = 0; i < index->map.entry_count; i++)
        index->tensor_counts[index->map.entries[i].file]++;
    return 0;
}

static int load(const struct survey_input *in, bool of_pickles, struct arena *arena,
                struct index_list *out, struct error *err)
{
    for (size_t i = 0; i < in->file_count; i++) {
        if (indexes_is_named(in->files[i].path) &&
            add_index(in, &in->files[i], of_pickles, arena, out, err) < 0)
            return -1;
    }
    return 0;
}

int indexes_load(const struct survey_input *in, struct arena *arena, struct index_list *out,
                 struct error *err)
{
    return load(in, false, arena, out, err);
}

int indexes_load_pickled(const struct survey_input *in, struct arena *arena, struct index_list *out,
                         struct error *err)
{
    return load(in, true, arena, out, err);
}

void indexes_release(struct index_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        weight_index_release(&list->items[i].map);
    *list = (struct index_list){0};
}

/* A name that is too long for a path is cut, and so names no file. */
static const char *path_beside(const struct shard_index *index, const char *name,
                               char path[LIMIT_PATH + 2])
{
    snprintf(path, LIMIT_PATH + 2, "%.*s%s", (int)path_folder_size(index->path), index->path, name);
    return path;
}

static int compare_with_path(const void *path, const void *file)
{
    return strcmp(path, ((const struct candidate_file *)file)->row->path);
}

static bool bind_file(const struct shard_index *index, const char *name, size_t place,
                      struct candidate_file *files, size_t count)
{
    char path[LIMIT_PATH + 2];
    struct candidate_file *file =
        bsearch(path_beside(index, name, path), files, count, sizeof *files, compare_with_path);

    if (file && !file->index) {
        file->index = index;
        file->index_file = place;
    }
    return file != NULL;
}

size_t indexes_bind(const struct shard_index *index, struct candidate_file *files, size_t count)
{
    size_t found = 0;

    for (size_t i = 0; i < index->map.file_count; i++)
        found += bind_file(index, index->map.files[i], i, files, count);
    if (found > 0)
        bind_file(index, MINDSPORE_UNLISTED, index->map.file_count, files, count);
    return found;
}

int indexes_check(const struct survey_input *in, const struct shard_index *index,
                  struct warnings *warnings, struct error *err)
{
    char path[LIMIT_PATH + 2], text[ERROR_MESSAGE_SIZE / 2];
    struct name_sample absent = {0};

    for (size_t i = 0; i < index->map.file_count; i++) {
        const char *name = index->map.files[i];
        const struct file_row *file = input_find(in, path_beside(index, name, path));

        if (index->of_pickles && file && file_kind_from_name(file->format) != FILE_KIND_TORCH)
            return error_set(err, ERROR_BAD_FORMAT, "%s names %s, whose tensors were not read",
                             index->path, name);
        if ((index->of_pickles || path_promises_weights(name)) && !file && input_admits(in, path))
            name_sample_add(&absent, name);
    }
    if (absent.count == 0)
        return 0;
    name_sample_text(&absent, text, sizeof text);
    if (in->allows_missing)
        return warnings_add(warnings, err, "tensors_missing", "%s names files that are absent: %s",
                            index->path, text);
    return error_set_code(err, CODE_MISSING_FILES,
                          "%s names files that the version lacks: %s; upload them and commit again",
                          index->path, text);
}
