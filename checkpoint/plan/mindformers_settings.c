#include "checkpoint/plan/mindformers_settings.h"

#include <string.h>

#include "base/text.h"
#include "checkpoint/plan/job_settings.h"
#include "checkpoint/record/file_reader.h"
#include "checkpoint/survey/paths.h"
#include "formats/yaml_settings.h"

enum { FILES_PER_JOB_MAX = 64 };

static const char BASE[] = "base_config", MODEL[] = "model_config", MODE[] = "run_mode",
                  USE_PAST[] = "use_past", INFERENCE[] = "inference_model";

struct yaml_files {
    json_t *keys;  /* Those wanted of the top level. */
    json_t *model; /* Those wanted of model.model_config. */
    /* From each path to an object with the file's own BASE, MODE and MODEL, or with a
     * JOB_SETTINGS_FAULT. */
    json_t *own;
    json_t *bases; /* Its keys are the paths that some file inherits from. */
};

static bool mentions_any(struct bytes text, const json_t *keys)
{
    const char *key;
    json_t *ignored;

    json_object_foreach ((json_t *)keys, key, ignored) {
        if (text.size > 0 && memmem(text.data, text.size, key, strlen(key)))
            return true;
    }
    return false;
}

/* Other programs write YAML too, so a malformed file matters only if it names a setting. */
static int parse(const struct yaml_files *files, struct bytes text, json_t **out, struct error *err)
{
    static const char *const path[] = {"model", MODEL, NULL};
    json_t *top = NULL, *model = NULL;

    if (yaml_settings_read(text, path + 2, files->keys, &top, err) < 0 ||
        yaml_settings_read(text, path, files->model, &model, err) < 0) {
        json_decref(top);
        if (err->kind != ERROR_BAD_FORMAT)
            return -1;
        if (!mentions_any(text, files->keys) && !mentions_any(text, files->model))
            return json_take(json_object(), out, err);
        return json_take(json_pack("{so}", JOB_SETTINGS_FAULT, json_lossy_string(err->message)),
                         out, err);
    }
    top = top ? top : json_object();
    if (model)
        json_put(&top, MODEL, model);
    return json_take(top, out, err);
}

static int load(const struct view_inputs *inputs, const struct file_row *file,
                struct yaml_files *files, struct error *err)
{
    struct buffer text = {0};
    json_t *own = NULL;
    int rc = -1;

    if ((!text_ends_with_nocase(file->path, ".yaml") &&
         !text_ends_with_nocase(file->path, ".yml")) ||
        file->bytes > LIMIT_SMALL_BODY)
        return 0;
    if (file_read_whole(inputs->store, file->seq, LIMIT_SMALL_BODY, &text, err) == 0 &&
        parse(files, (struct bytes){text.data, text.size}, &own, err) == 0)
        rc = json_object_set_new(files->own, file->path, own) < 0 ? error_no_memory(err) : 0;
    buffer_release(&text);
    return rc < 0 ? error_wrap(err, "%s", file->path) : 0;
}

/* A path that leads out of the version is left such that no file has it. */
static int resolve(const char *from, const char *path, struct buffer *out, struct error *err)
{
    size_t size = *path == '/' ? 0 : path_folder_size(from);

    while (text_starts_with(path, "./") || (size > 0 && text_starts_with(path, "../"))) {
        size = path[1] == '.' ? path_parent_size(from, size) : size;
        path = strchr(path, '/') + 1;
    }
    return buffer_printf(out, err, "%.*s%s", (int)size, from, path);
}

/* What a file says once it has inherited. */
struct yaml_job {
    json_t *model;      /* Its own, or NULL. */
    const json_t *mode; /* Borrowed, or NULL. */
    json_t *fault;      /* Its own, or NULL: why what `model` lacks is unknown. */
};

static void release_job(struct yaml_job *job)
{
    json_decref(job->model);
    json_decref(job->fault);
}

static int inherit(struct yaml_files *files, const char *path, unsigned *files_left,
                   struct yaml_job *job, struct error *err);

/* As in MindFormers, a later base replaces the whole model of an earlier one. */
static int take_base(struct yaml_files *files, const char *from, const json_t *name,
                     unsigned *files_left, struct yaml_job *job, struct error *err)
{
    struct buffer path = {0};
    struct yaml_job base = {0};
    int rc = resolve(from, json_is_string(name) ? json_string_value(name) : "?", &path, err);

    if (rc == 0)
        rc = inherit(files, buffer_text(&path), files_left, &base, err);
    /* Files that inherit from each other stay in view, with their fault. */
    if (rc == 0 && *files_left > 0 &&
        json_object_set_new_nocheck(files->bases, buffer_text(&path), json_null()) < 0)
        rc = error_no_memory(err);
    job->mode = base.mode = base.mode ? base.mode : job->mode;
    if (base.model || base.fault) {
        release_job(job);
        *job = base;
    }
    buffer_release(&path);
    return rc;
}

static int inherit(struct yaml_files *files, const char *path, unsigned *files_left,
                   struct yaml_job *job, struct error *err)
{
    const json_t *own = json_object_get(files->own, path), *bases = json_object_get(own, BASE);
    const size_t count = json_is_array(bases) ? json_array_size(bases) : json_is_string(bases);
    json_t *model = json_object_get(own, MODEL);

    if (*files_left == 0)
        return json_take(json_string("its base_config leads through too many files"), &job->fault,
                         err);
    --*files_left;
    if (!own) {
        error_record(err, CODE_IMPOSSIBLE, "the version lacks its base_config %.200s", path);
        return json_take(json_lossy_string(err->message), &job->fault, err);
    }
    job->fault = json_incref(json_object_get(own, JOB_SETTINGS_FAULT));
    for (size_t i = 0; i < count; i++) {
        if (take_base(files, path, json_is_array(bases) ? json_array_get(bases, i) : bases,
                      files_left, job, err) < 0)
            return -1;
    }
    job->mode = json_object_get(own, MODE) ? json_object_get(own, MODE) : job->mode;
    if (model && !job->model)
        job->model = json_object();
    return model && json_object_update(job->model, model) < 0 ? error_no_memory(err) : 0;
}

static int list_job(struct yaml_files *files, const char *path, json_t **found, struct error *err)
{
    unsigned files_left = FILES_PER_JOB_MAX;
    struct yaml_job job = {0};
    int rc = inherit(files, path, &files_left, &job, err);
    const bool predicts =
        json_is_string(job.mode) && strcmp(json_string_value(job.mode), "predict") == 0;

    if (rc == 0 && (job.model || job.fault || predicts)) {
        json_t *settings = job.model ? json_incref(job.model) : json_object();
        const json_t *past = json_object_get(settings, USE_PAST);

        if (json_is_true(past) || json_integer_value(past) || predicts)
            json_put(&settings, INFERENCE, json_true());
        if (job.fault)
            json_put(&settings, JOB_SETTINGS_FAULT, json_incref(job.fault));
        json_put(found, path, settings);
    }
    release_job(&job);
    return rc;
}

int mindformers_settings_read(const struct view_inputs *inputs, json_t **out, struct error *err)
{
    struct yaml_files files = {json_pack("{snsn}", BASE, MODE),
                               json_deep_copy(inputs->map_rules->scope.switches), json_object(),
                               json_object()};
    json_t *found = json_object(), *ignored;
    const char *path;
    int rc;

    json_put(&files.model, USE_PAST, json_null());
    rc = files.keys && files.model && files.own && files.bases ? 0 : error_no_memory(err);
    for (size_t i = 0; rc == 0 && i < inputs->contents->file_count; i++)
        rc = load(inputs, &inputs->contents->files[i], &files, err);
    json_object_foreach (files.own, path, ignored)
        rc = rc < 0 ? rc : list_job(&files, path, &found, err);
    json_object_foreach (files.bases, path, ignored)
        json_object_del(found, path);
    json_decref(files.keys);
    json_decref(files.model);
    json_decref(files.own);
    json_decref(files.bases);
    if (rc == 0)
        return json_take(found, out, err);
    json_decref(found);
    return -1;
}
