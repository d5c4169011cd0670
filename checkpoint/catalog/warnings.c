#include "checkpoint/catalog/warnings.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/json.h"
#include "base/limits.h"

enum { WARNINGS_PER_CODE = 32 };

static json_t *warning_json(const char *code, const char *detail)
{
    json_t *warning = json_object();

    json_put(&warning, "code", json_lossy_string(code));
    json_put(&warning, "detail", json_lossy_string(detail));
    return warning;
}

int warnings_add(struct warnings *warnings, struct error *err, const char *code, const char *format,
                 ...)
{
    char detail[3 * LIMIT_PATH];
    json_int_t count;
    va_list args;

    if (!warnings)
        return 0;
    if (!warnings->listed)
        *warnings = (struct warnings){json_array(), json_object()};
    count = json_integer_value(json_object_get(warnings->counts, code)) + 1;
    if (json_object_set_new(warnings->counts, code, json_integer(count)) < 0)
        return error_no_memory(err);
    if (count > WARNINGS_PER_CODE)
        return 0;
    va_start(args, format);
    vsnprintf(detail, sizeof detail, format, args);
    va_end(args);
    if (json_array_append_new(warnings->listed, warning_json(code, detail)) < 0)
        return error_no_memory(err);
    return 0;
}

json_t *warnings_json(const struct warnings *warnings)
{
    json_t *list = json_array(), *count;
    const char *code;

    for (size_t i = 0; i < json_array_size(warnings->listed); i++)
        json_push(&list, json_incref(json_array_get(warnings->listed, i)));
    json_object_foreach (warnings->counts, code, count) {
        json_int_t more = json_integer_value(count) - WARNINGS_PER_CODE;
        char detail[64];

        snprintf(detail, sizeof detail, "and %" JSON_INTEGER_FORMAT " more of this kind", more);
        if (more > 0)
            json_push(&list, warning_json(code, detail));
    }
    return list;
}

void warnings_release(struct warnings *warnings)
{
    json_decref(warnings->listed);
    json_decref(warnings->counts);
    *warnings = (struct warnings){0};
}
