#include "checkpoint/catalog/manifest.h"

#include "base/json.h"
#include "checkpoint/catalog/scores.h"
#include "checkpoint/catalog/version_record.h"
#include "checkpoint/names.h"
#include "storage/index/files.h"

static json_t *integer_or_null(int64_t value)
{
    return value < 0 ? json_null() : json_integer(value);
}

static json_t *files_json(const struct file_row *files, size_t count)
{
    json_t *list = json_array();

    for (const struct file_row *file = files; count > 0; file++, count--) {
        if (file->state == FILE_WHOLE && !names_is_in_git(file->path))
            json_push(&list, json_pack("{s:s, s:I, s:s, s:o}", "path", file->path, "bytes",
                                       (json_int_t)file->bytes, "format", file->format, "rank",
                                       integer_or_null(file->rank)));
    }
    return list;
}

/* Only an upload of known length can be continued. */
static json_t *uploads_json(const struct file_row *files, size_t count)
{
    json_t *list = json_array();

    for (const struct file_row *file = files; count > 0; file++, count--) {
        if (file->state != FILE_WHOLE && file->bytes >= 0)
            json_push(&list, json_pack("{s:s, s:I, s:I, s:I, s:b}", "path", file->path, "received",
                                       (json_int_t)file_resume_point(file->received), "stored",
                                       (json_int_t)file->received, "bytes", (json_int_t)file->bytes,
                                       "arriving", file->state == FILE_ARRIVING));
    }
    return list;
}

static json_t *row_json(const struct version_row *row, const struct file_row *files, size_t count)
{
    return json_pack(
        "{s:s, s:s, s:s?, s:s, s:s?, s:I, s:I, s:o, s:o, s:o, s:o, s:{}, s:{}, s:[], s:[]}", "run",
        row->run, "version", row->name, "id", *row->id ? row->id : NULL, "state",
        row->state == VERSION_COMMITTED ? "committed" : "open", "attempt",
        *row->attempt ? row->attempt : NULL, "bytes", (json_int_t)row->bytes, "tensor_count",
        (json_int_t)row->tensor_count, "created_at", json_time(row->created_at), "committed_at",
        json_time(row->committed_at), "files", files_json(files, count), "uploads",
        uploads_json(files, count), "metadata", "values", "warnings", "models");
}

static json_t *model_json(const struct model_record *model, bool is_main, json_int_t tensor_count)
{
    json_t *paths = json_array();

    for (size_t i = 0; i < model->source_count; i++)
        json_push(&paths, json_string(model->sources[i].path));
    return json_pack("{s:s, s:o, s:I, s:b}", "name", model->name, "files", paths, "tensor_count",
                     tensor_count, "main", is_main);
}

/* Commit may give a file another rank than its name did: MindFormers' metadata has the last word,
 * and a LoRA's rank is none. */
static void take_ranks(const struct model_record *model, struct file_row *files, size_t count)
{
    for (size_t i = 0; i < model->source_count; i++) {
        const struct file_row *file = file_rows_find(files, count, model->sources[i].path);

        if (file)
            files[file - files].rank = model->ranked ? model->sources[i].rank : RANK_NONE;
    }
}

static int committed_json(const struct version_row *row, struct bytes encoded,
                          struct file_row *files, size_t count, struct arena *arena, json_t **out,
                          struct error *err)
{
    struct version_record record;
    json_t *fields, *models;

    if (version_record_decode(encoded, arena, &record, err) < 0 ||
        json_parse(record.manifest_fields, &fields, err) < 0)
        return -1;
    models = json_array();
    for (size_t i = 0; i < record.model_count; i++) {
        const struct model_record *model = &record.models[i];

        json_push(&models, model_json(model, record.has_main && i == 0,
                                      (json_int_t)(record.surveyed ? model->tensor_count
                                                                   : row->tensor_count)));
        if (record.surveyed)
            take_ranks(model, files, count);
    }
    json_put(&fields, "models", models);
    *out = row_json(row, files, count);
    if (json_object_update_new(*out, fields) < 0)
        return error_no_memory(err);
    return 0;
}

int manifest_build(struct store *store, const struct version_row *row, struct bytes record,
                   json_t **out, struct error *err)
{
    struct arena arena = {0};
    json_t *manifest = NULL;
    struct file_row *files;
    struct scores scores;
    size_t count;
    int rc = -1;

    if (index_files_list(store->index, row->seq, &arena, &files, &count, err) < 0 ||
        index_scores_get(store->index, row->seq, &arena, &scores, err) < 0 ||
        (record.data ? committed_json(row, record, files, count, &arena, &manifest, err)
                     : json_take(row_json(row, files, count), &manifest, err)) < 0)
        goto out;
    json_put(&manifest, "scores", scores_json(scores));
    rc = json_take(json_incref(manifest), out, err);
out:
    json_decref(manifest);
    arena_release(&arena);
    return rc;
}

int manifest_load(struct store *store, const struct version_row *row, json_t **out,
                  struct error *err)
{
    struct buffer record = {0};
    int rc = 0;

    if (row->state == VERSION_COMMITTED)
        rc = index_version_record(store->index, row->seq, &record, err);
    if (rc == 0)
        rc = manifest_build(store, row, (struct bytes){record.data, record.size}, out, err);
    buffer_release(&record);
    return rc;
}
