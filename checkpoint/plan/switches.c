#include "checkpoint/plan/switches.h"

#include <string.h>

#include "checkpoint/plan/job_settings.h"
#include "formats/yaml_settings.h"

static const char STATED[] = "switches=", DEFAULT[] = "default";

static int set_switch(struct switches *switches, const char *name, json_t *value,
                      const char *origin, struct error *err)
{
    json_put(&switches->values, name, value);
    json_put(&switches->origins, name, json_lossy_string(origin));
    return switches->values && switches->origins ? 0 : error_no_memory(err);
}

/* A mistyped value would otherwise count as true. */
static int check_type(const char *name, const json_t *value, const json_t *fallback,
                      struct error *err)
{
    bool is_flag = json_is_boolean(value) || json_is_null(value) ||
                   (json_is_integer(value) && (uint64_t)json_integer_value(value) <= 1);

    if (json_is_boolean(fallback) && !is_flag)
        return error_set(err, ERROR_BAD_REQUEST, "%.100s must be true or false", name);
    return 0;
}

static int refuse_unknown(const char *name, const json_t *defaults, struct error *err)
{
    struct buffer known = {0};
    const char *key;
    json_t *value;
    int rc = 0;

    json_object_foreach ((json_t *)defaults, key, value)
        rc = rc < 0 ? rc : buffer_printf(&known, err, "%s%s", known.size ? ", " : "", key);
    if (rc == 0)
        error_record(err, CODE_BAD_REQUEST, "the name map has no switch '%.100s'; it has %.700s",
                     name, known.size ? buffer_text(&known) : "none");
    buffer_release(&known);
    return -1;
}

/* Reads "NAME:VALUE,NAME:VALUE", which it cuts up. */
static int read_stated(char *text, const json_t *defaults, struct switches *switches,
                       struct error *err)
{
    for (char *name = strsep(&text, ","); name; name = strsep(&text, ",")) {
        char *value = strchr(name, ':');

        if (!value || !value[1])
            return error_set(err, ERROR_BAD_REQUEST,
                             "write NAME:VALUE, with commas between several");
        *value++ = '\0';
        if (!json_object_get(defaults, name))
            return refuse_unknown(name, defaults, err);
        if (json_object_get(switches->values, name))
            return error_set(err, ERROR_BAD_REQUEST, "%.100s is given twice", name);
        if (set_switch(switches, name, yaml_settings_value(value), STATED, err) < 0 ||
            check_type(name, json_object_get(switches->values, name),
                       json_object_get(defaults, name), err) < 0)
            return -1;
    }
    return 0;
}

/* Names all the switches that a file leaves open, so that one more request is enough. */
static int check_known(const char *path, const json_t *settings, const json_t *defaults,
                       const struct switches *switches, struct error *err)
{
    const char *fault = json_string_value(json_object_get(settings, JOB_SETTINGS_FAULT)), *name;
    struct buffer open = {0};
    json_t *fallback;
    int rc = 0;

    json_object_foreach ((json_t *)defaults, name, fallback) {
        if (!fault || json_object_get(settings, name) || json_object_get(switches->values, name))
            continue;
        if (rc < 0 || buffer_printf(&open, err, "%s%s:", open.size ? "," : "", name) < 0)
            rc = -1;
        else if (json_is_string(fallback))
            rc = buffer_append_text(&open, json_string_value(fallback), err);
        else
            rc = json_append(&open, fallback, err);
    }
    if (rc == 0 && open.size > 0)
        rc = error_set(err, ERROR_IMPOSSIBLE,
                       "%.200s cannot be read in full (%.250s); state what it leaves open, for "
                       "which the defaults are switches=%.400s",
                       path, fault, buffer_text(&open));
    buffer_release(&open);
    return rc;
}

/* `found` has the settings of each file. One that leaves a switch out ran with the default. */
static int settle(const char *name, json_t *fallback, json_t *found, struct switches *switches,
                  struct error *err)
{
    const char *path, *first = NULL, *origin = DEFAULT;
    json_t *settings, *value = fallback;

    json_object_foreach (found, path, settings) {
        json_t *own = json_object_get(settings, name);

        if (own && check_type(name, own, fallback, err) < 0) {
            error_recode(err, CODE_IMPOSSIBLE);
            return error_wrap(err, "state this switch with switches=, since in %.300s", path);
        }
        if (first && !json_equal(own ? own : fallback, value))
            return error_set_code(err, CODE_CONFIG_AMBIGUOUS,
                                  "%.300s and %.300s differ in %.100s; state the job's own with "
                                  "switches=%.100s:VALUE",
                                  first, path, name, name);
        first = first ? first : path;
        value = own ? own : fallback;
        origin = own ? path : origin;
    }
    return set_switch(switches, name, json_deep_copy(value), origin, err);
}

int switches_find(const struct view_inputs *inputs, struct switches *out, struct error *err)
{
    const json_t *defaults = inputs->map_rules->scope.switches;
    const char *stated = inputs->request.switches, *name;
    struct buffer text = {0};
    json_t *found = NULL, *settings, *fallback;
    int rc = 0;

    *out = (struct switches){json_object(), json_object()};
    if (!out->values || !out->origins)
        return error_no_memory(err);
    if (stated && (buffer_append_text(&text, stated, err) < 0 ||
                   read_stated((char *)text.data, defaults, out, err) < 0))
        rc = error_wrap(err, "%s", STATED);
    if (rc == 0 && json_object_size(out->values) < json_object_size(defaults))
        rc = job_settings_read(inputs, &found, err);
    json_object_foreach (found, name, settings)
        rc = rc < 0 ? rc : check_known(name, settings, defaults, out, err);
    json_object_foreach ((json_t *)defaults, name, fallback) {
        if (rc == 0 && !json_object_get(out->values, name))
            rc = settle(name, fallback, found, out, err);
    }
    json_decref(found);
    buffer_release(&text);
    return rc;
}

void switches_release(struct switches *switches)
{
    json_decref(switches->values);
    json_decref(switches->origins);
}
