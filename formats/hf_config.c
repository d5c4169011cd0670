#include "formats/hf_config.h"

#include <string.h>

#include "base/checked.h"
#include "base/python_json.h"

/* Parts nest, as in thinker_config.text_config. Each change copies the text, so their number is
 * bounded. */
enum { PARTS_DEPTH_MAX = 4, CHANGES_MAX = 64 };

/* Transformers wrote the second before 4.56, and still reads it. */
static const char *const dtype_keys[] = {"dtype", "torch_dtype"};

struct restating {
    struct buffer *text;
    const json_t *name;
    const char *path[PARTS_DEPTH_MAX + 1];
    unsigned changes;
};

static const char *torch_name(enum dtype dtype)
{
    if (dtype == DTYPE_F16 || dtype == DTYPE_BF16)
        return dtype == DTYPE_F16 ? "float16" : "bfloat16";
    return dtype == DTYPE_F32 ? "float32" : "float64";
}

static int set_key(struct restating *job, size_t depth, const char *key, struct error *err)
{
    struct buffer changed = {0};

    if (++job->changes > CHANGES_MAX)
        return error_set(err, ERROR_TOO_LARGE, "it states more than %d dtypes", CHANGES_MAX);
    job->path[depth] = key;
    if (python_json_set((struct bytes){job->text->data, job->text->size}, job->path, depth + 1,
                        job->name, &changed, err) < 0) {
        buffer_release(&changed);
        return -1;
    }
    buffer_release(job->text);
    *job->text = changed;
    return 0;
}

static int restate(struct restating *job, json_t *object, size_t depth, struct error *err)
{
    const char *key = NULL;
    json_t *value = NULL;
    bool stated = false;

    for (size_t i = 0; i < COUNT_OF(dtype_keys); i++) {
        value = json_object_get(object, dtype_keys[i]);
        if (!json_is_string(value) ||
            !dtype_is_castable(dtype_from_alias(json_string_value(value))))
            continue;
        stated = true;
        if (!json_equal(value, job->name) && set_key(job, depth, dtype_keys[i], err) < 0)
            return -1;
    }
    if (!stated && depth == 0 && json_object_get(object, "model_type"))
        for (size_t i = 0; i < COUNT_OF(dtype_keys); i++)
            if (set_key(job, depth, dtype_keys[i], err) < 0)
                return -1;
    json_object_foreach (object, key, value) {
        /* A quantization's dtypes are those of tensors that are never cast. */
        if (!json_is_object(value) || depth == PARTS_DEPTH_MAX || strstr(key, "quant"))
            continue;
        job->path[depth] = key;
        if (restate(job, value, depth + 1, err) < 0)
            return -1;
    }
    return 0;
}

int hf_config_state_dtype(struct bytes text, enum dtype dtype, struct buffer *out,
                          struct error *err)
{
    json_t *root = NULL, *name = NULL;

    if (buffer_append(out, text.data, text.size, err) < 0)
        return -1;
    if (python_json_parse(text, &root, err) < 0)
        return err->kind == ERROR_BAD_FORMAT ? 0 : -1;

    int rc = json_take(json_string(torch_name(dtype)), &name, err);

    if (rc == 0)
        rc = restate(&(struct restating){.text = out, .name = name}, root, 0, err);
    json_decref(name);
    json_decref(root);
    return rc;
}
