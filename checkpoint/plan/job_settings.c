#include "checkpoint/plan/job_settings.h"

#include <string.h>

#include "base/text.h"
#include "checkpoint/plan/mindformers_settings.h"
#include "checkpoint/record/file_reader.h"
#include "checkpoint/survey/distcp_values.h"

static json_t *value_of(const struct pickle_value *value)
{
    int64_t number;

    if (pickle_is_none(value))
        return json_null();
    if (pickle_int(value, &number))
        return value->kind == PICKLE_BOOL ? json_boolean(number) : json_integer(number);
    return json_lossy_string(pickle_text(value) ? pickle_text(value) : "(an object)");
}

/* Other trainers save `args` too, but with none of the switches. */
static int list_arguments(const struct pickle_value *state, const json_t *switches, json_t **out,
                          struct error *err)
{
    const struct pickle_value *args = pickle_get(state, "args");
    json_t *values = json_object(), *ignored;
    const char *name;

    json_object_foreach ((json_t *)switches, name, ignored) {
        const struct pickle_value *value = pickle_attribute(args, name);

        if (value || (value = pickle_get(args, name)))
            json_put(&values, name, value_of(value));
    }
    if (!values || json_object_size(values) > 0)
        return json_take(values, out, err);
    json_decref(values);
    return 0;
}

static int load_saved(struct store *store, const struct file_row *file, struct arena *arena,
                      const struct pickle_value **out, struct error *err)
{
    struct file_record *record = NULL;
    struct buffer bytes = {0};
    struct pickle pickle = {0};
    int rc = -1;

    if (file_record_load(store->index, file->seq, &record, err) == 0 &&
        file_read_pickle(store, record, &bytes, err) == 0)
        rc = bytes.size > 0 && memmem(bytes.data, bytes.size, "args", strlen("args"))
                 ? pickle_read((struct bytes){bytes.data, bytes.size}, arena, &pickle, err)
                 : 0;
    *out = pickle.root;
    buffer_release(&bytes);
    file_record_free(record);
    return rc;
}

/* A torch.save file with no tensor is merely kept, so no record says where its pickle lies. */
static int load_kept(struct store *store, const struct file_row *file, struct arena *arena,
                     const struct pickle_value **out, struct error *err)
{
    struct buffer bytes = {0};
    struct pickle pickle = {0};
    int rc = file_read_whole(store, file->seq, LIMIT_DOCUMENT, &bytes, err);

    if (rc == 0)
        rc = distcp_value_read((struct bytes){bytes.data, bytes.size}, arena, &pickle, err);
    *out = pickle.root;
    buffer_release(&bytes);
    return rc;
}

/* Every rank saves the same `args`, in a folder such as mp_rank_01_003. */
static bool is_of_later_rank(const char *path)
{
    static const char word[] = "mp_rank_";
    const char *number = strstr(path, word);

    number = number ? number + strlen(word) : "";
    return strspn(number, "0_") < strspn(number, "0123456789_");
}

/* Leaves *out NULL for a file that has no `args`. */
static int read_megatron(const struct view_inputs *inputs, const struct file_row *file,
                         json_t **out, struct error *err)
{
    const struct contents *contents = inputs->contents;
    const char *name = text_base_name(file->path);
    const struct pickle_value *state = NULL;
    struct arena arena = {0};
    int rc = 0;

    if (strcmp(name, DISTCP_METADATA) == 0) {
        rc = distcp_load_value(inputs->store, contents->files, contents->file_count, file->path,
                               "common_state/shard_0_1", &arena, &state, err);
        state = pickle_item(state, 0);
    } else if (file_kind_from_name(file->format) == FILE_KIND_TORCH) {
        if (!is_of_later_rank(file->path))
            rc = load_saved(inputs->store, file, &arena, &state, err);
    } else if (strcmp(name, "common.pt") == 0) {
        rc = load_kept(inputs->store, file, &arena, &state, err);
    }
    if (rc == 0)
        rc = list_arguments(state, inputs->map_rules->scope.switches, out, err);
    else if (err->kind == ERROR_BAD_FORMAT || err->kind == ERROR_TOO_LARGE)
        rc = json_take(json_pack("{so}", JOB_SETTINGS_FAULT, json_lossy_string(err->message)), out,
                       err);
    arena_release(&arena);
    return rc;
}

int job_settings_read(const struct view_inputs *inputs, json_t **out, struct error *err)
{
    const struct contents *contents = inputs->contents;
    const char *kind = inputs->map_rules->settings;
    json_t *found;

    if (kind && strcmp(kind, "mindformers") == 0)
        return mindformers_settings_read(inputs, out, err);
    found = json_object();
    for (size_t i = 0; kind && found && i < contents->file_count; i++) {
        json_t *settings = NULL;

        if (read_megatron(inputs, &contents->files[i], &settings, err) < 0) {
            json_decref(found);
            return error_wrap(err, "%s", contents->files[i].path);
        }
        if (settings)
            json_put(&found, contents->files[i].path, settings);
    }
    return json_take(found, out, err);
}
