#include "base/json.h"

#include <string.h>

#include "base/account.h"
#include "base/clock.h"
#include "base/limits.h"
#include "base/mem.h"
#include "base/text.h"

/* jansson overlooks some failed allocations and goes on with a byte missing from a token or a key,
 * so failures are noted here, where nothing can overlook them. */
static _Thread_local bool starved;

static void *allocate(size_t size)
{
    struct error err;
    /* A large document is many small allocations, so any of them may be refused. */
    void *memory = account_admit(size) ? mem_resize(NULL, 1, size, &err) : NULL;

    starved = starved || !memory;
    return memory;
}

__attribute__((constructor)) static void watch_allocations(void)
{
    json_set_alloc_funcs(allocate, mem_free);
}

/* Feeds the parser a byte at a time, so that its input ends at the first failed allocation. */
static size_t next_byte(void *byte, size_t room, void *context)
{
    struct bytes *left = context;

    (void)room;
    if (starved || left->size == 0)
        return 0;
    *(uint8_t *)byte = *left->data++;
    left->size--;
    return 1;
}

int json_load(struct bytes text, size_t flags, json_t **out, json_error_t *problem,
              struct error *err)
{
    json_t *value;

    starved = false;
    value = json_load_callback(next_byte, &text, flags, problem);
    if (starved) {
        json_decref(value);
        return error_no_memory(err);
    }
    *out = value;
    return 0;
}

static bool is_too_deep(struct bytes text)
{
    bool in_string = false;
    long depth = 0;

    for (size_t i = 0; i < text.size && depth <= LIMIT_JSON_DEPTH; i++) {
        uint8_t byte = text.data[i];

        if (byte == '"')
            in_string = !in_string;
        else if (in_string)
            i += byte == '\\';
        else
            depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
    }
    return depth > LIMIT_JSON_DEPTH;
}

int json_parse_with(struct bytes text, size_t flags, json_t **out, struct error *err)
{
    json_error_t problem = {0};
    json_t *value;

    text = text_skip_bom(text);
    if (text.size == 0)
        return error_set(err, ERROR_BAD_FORMAT, "expected JSON, but it is empty");
    if (text.size > LIMIT_DOCUMENT)
        return error_set(err, ERROR_TOO_LARGE, "the JSON has %zu bytes; the limit is %d", text.size,
                         LIMIT_DOCUMENT);
    if (text.size >= 2 && (!memcmp(text.data, "\xff\xfe", 2) || !memcmp(text.data, "\xfe\xff", 2)))
        return error_set(err, ERROR_BAD_FORMAT, "the JSON is in UTF-16; save it as UTF-8");
    if (is_too_deep(text))
        return error_set(err, ERROR_TOO_LARGE, "the JSON is nested deeper than the limit of %d",
                         LIMIT_JSON_DEPTH);
    if (json_load(text, flags | JSON_DECODE_ANY, &value, &problem, err) < 0)
        return -1;
    if (value)
        return json_take(value, out, err);
    return error_set(err, ERROR_BAD_FORMAT, "bad JSON at line %d, column %d: %s", problem.line,
                     problem.column, problem.text);
}

int json_parse(struct bytes text, json_t **out, struct error *err)
{
    return json_parse_with(text, JSON_REJECT_DUPLICATES, out, err);
}

static int append_text(const char *text, size_t size, void *out)
{
    struct error err;

    starved = starved || buffer_append(out, text, size, &err) < 0;
    return starved ? -1 : 0;
}

int json_append(struct buffer *out, const json_t *value, struct error *err)
{
    starved = false;
    if (!value || json_dump_callback(value, append_text, out, JSON_COMPACT | JSON_ENCODE_ANY) < 0 ||
        starved)
        return error_no_memory(err);
    return 0;
}

bool json_get_u64(const json_t *value, uint64_t *out)
{
    if (!json_is_integer(value) || json_integer_value(value) < 0)
        return false;
    *out = (uint64_t)json_integer_value(value);
    return true;
}

json_t *json_lossy_string(const char *text)
{
    size_t size = strlen(text);
    struct buffer quoted = {0};
    json_t *value = NULL;
    struct error err;

    if (text_is_utf8(text, size))
        return json_stringn_nocheck(text, size);
    if (text_append_json(&quoted, text, size, &err) == 0)
        (void)json_parse((struct bytes){quoted.data, quoted.size}, &value, &err);
    buffer_release(&quoted);
    return value;
}

int json_parse_request(struct bytes body, json_t **out, struct error *err)
{
    json_t *value = NULL;

    if (json_parse(body, &value, err) < 0)
        return err->kind == ERROR_BAD_FORMAT ? error_set(err, ERROR_BAD_REQUEST, "%s", err->message)
                                             : -1;
    if (json_is_object(value))
        return json_take(value, out, err);
    json_decref(value);
    return error_set(err, ERROR_BAD_REQUEST, "the body is not a JSON object");
}

static void give_up(json_t **container)
{
    json_decref(*container);
    *container = NULL;
}

void json_put(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(*object, key, value) < 0)
        give_up(object);
}

void json_push(json_t **array, json_t *value)
{
    if (json_array_append_new(*array, value) < 0)
        give_up(array);
}

int json_take(json_t *value, json_t **out, struct error *err)
{
    if (!value)
        return error_no_memory(err);
    *out = value;
    return 0;
}

json_t *json_time(int64_t ms)
{
    char text[CLOCK_TEXT_SIZE];

    return ms ? json_string(clock_text(ms, text)) : json_null();
}
