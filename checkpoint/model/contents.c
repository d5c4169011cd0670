#include "checkpoint/model/contents.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/mem.h"
#include "checkpoint/survey/recording.h"
#include "checkpoint/survey/stored_input.h"

static void destroy(struct cached *cached)
{
    struct contents *contents = CACHED_OWNER(cached, struct contents, cached);

    arena_release(&contents->arena);
    mem_free(contents);
}

/* Adds what a record of format 1 lacks. Its model keeps the files that its commit chose. */
static int complete_record(struct store *store, struct contents *contents, struct error *err)
{
    struct survey_input input = stored_input(store, contents->files, contents->file_count);
    struct version_record *record = &contents->record;
    struct survey survey;
    int rc = survey_recall(&input, record->has_main ? record->models : NULL, &survey, err);
    const struct candidate *candidate = survey.candidates;

    contents->of_format_1 = true;
    if (rc == 0 && record->has_main) {
        record->models->ranked = candidate->ranked;
        record->models->tensor_count = (uint64_t)contents->row.tensor_count;
    }
    if (rc == 0)
        rc = recording_complete(&survey, &candidate, &contents->arena, record, err);
    survey_release(&survey);
    return rc;
}

static int fill(const struct version *version, struct contents *contents, struct error *err)
{
    struct buffer encoded = {0};
    int rc = -1;

    if (version_list_files(version, &contents->arena, &contents->files, &contents->file_count,
                           err) == 0 &&
        index_version_record(version->store->index, version->row.seq, &encoded, err) == 0)
        rc = version_record_decode((struct bytes){encoded.data, encoded.size}, &contents->arena,
                                   &contents->record, err);
    buffer_release(&encoded);
    if (rc < 0 ||
        (!contents->record.surveyed && complete_record(version->store, contents, err) < 0))
        return -1;
    if (contents->record.uses.size != contents->file_count)
        return error_set(err, ERROR_DAMAGED,
                         "the index lists %zu files of version '%s', which was committed with %zu; "
                         "restore it from a backup",
                         contents->file_count, version->row.name, contents->record.uses.size);
    return 0;
}

static int load(void *context, struct cached **out, struct error *err)
{
    const struct version *version = context;
    struct contents *contents = mem_alloc(1, sizeof *contents, err);

    if (!contents)
        return -1;
    cached_init(&contents->cached, destroy);
    contents->row = version->row;
    if (fill(version, contents, err) < 0) {
        contents_close(contents);
        return -1;
    }
    contents->cached.bytes = sizeof *contents + contents->arena.bytes;
    *out = &contents->cached;
    return 0;
}

int contents_open(const struct version *version, const struct contents **out, struct error *err)
{
    struct digest id = digest_of(version->row.id, strlen(version->row.id));
    struct digest key = cache_key("contents", &id);
    struct cached *cached;

    if (version_require_committed(version, err) < 0 ||
        cache_get(version->store->cache, &key, load, (void *)version, &cached, err) < 0)
        return -1;
    *out = CACHED_OWNER(cached, struct contents, cached);
    return 0;
}

void contents_close(const struct contents *contents)
{
    if (contents)
        cached_release((struct cached *)&contents->cached);
}

const struct model_record *contents_find_model(const struct contents *contents, const char *name)
{
    for (size_t i = 0; i < contents->record.model_count; i++) {
        if (strcmp(contents->record.models[i].name, name) == 0)
            return &contents->record.models[i];
    }
    return NULL;
}

enum { NAMES_TEXT_SIZE = 640, MORE_TEXT_SIZE = 48 };

static const char *names_text(const struct version_record *record, char text[NAMES_TEXT_SIZE])
{
    size_t used = 0, shown = 0;

    while (shown < record->model_count &&
           used + strlen(record->models[shown].name) + MORE_TEXT_SIZE < NAMES_TEXT_SIZE) {
        used += (size_t)snprintf(text + used, NAMES_TEXT_SIZE - used, "%s'%s'", shown ? ", " : "",
                                 record->models[shown].name);
        shown++;
    }
    if (shown < record->model_count)
        snprintf(text + used, NAMES_TEXT_SIZE - used, " and %zu more in the manifest",
                 record->model_count - shown);
    return text;
}

int contents_choose(const struct contents *contents, const char *name,
                    const struct model_record **out, struct error *err)
{
    const struct version_record *record = &contents->record;
    const struct model_record *model = name ? contents_find_model(contents, name) : NULL;
    char text[NAMES_TEXT_SIZE];

    if (record->model_count == 0)
        return error_set_code(err, CODE_NO_WEIGHTS,
                              "version '%s' has no weights that ckptd can read; "
                              "fetch its files from files/ or files.tar",
                              contents->row.name);
    if (!name && !record->has_main)
        return error_set_code(err, CODE_MODEL_REQUIRED,
                              "version '%s' has no main model that can be read; choose one of %s "
                              "with model=NAME",
                              contents->row.name, names_text(record, text));
    if (name && !model)
        return error_set(err, ERROR_NOT_FOUND, "version '%s' has no model '%.200s', but %s",
                         contents->row.name, name, names_text(record, text));
    *out = model ? model : record->models;
    return 0;
}

const struct file_row *contents_find_file(const struct contents *contents, const char *path)
{
    return file_rows_find(contents->files, contents->file_count, path);
}

enum file_use contents_use(const struct contents *contents, const struct file_row *file)
{
    return contents->record.uses.data[file - contents->files];
}

int contents_config(const struct contents *contents, const struct model_folder *folder,
                    const struct file_row **out, struct error *err)
{
    if (folder->rival_config)
        return error_set_code(err, CODE_CONFIG_AMBIGUOUS,
                              "\"%s\" and \"%s\" could both be the model's config; name a version "
                              "that has one with config=RUN/VERSION",
                              folder->config, folder->rival_config);
    *out = folder->config ? contents_find_file(contents, folder->config) : NULL;
    return 0;
}

int contents_side_files(const struct contents *contents, const struct model_folder *folder,
                        struct arena *arena, struct side_file **out, size_t *count,
                        struct error *err)
{
    const struct file_row *config;

    if (contents_config(contents, folder, &config, err) < 0)
        return -1;
    return side_files_list(&contents->record, contents->files, folder, arena, out, count, err);
}
