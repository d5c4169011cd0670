#include "base/json_walk.h"

#include <stdbool.h>

#include "base/checked.h"
#include "base/json.h"

static int bad_syntax(const struct json_walk *walk, size_t position, const char *cause,
                      struct error *err)
{
    return error_set(err, ERROR_BAD_FORMAT, "%s is not valid JSON at its byte %zu: %s; %s",
                     walk->name, position, cause, walk->way_out);
}

int json_walk_peek(struct json_walk *walk)
{
    for (; walk->position < walk->text.size; walk->position++) {
        uint8_t byte = walk->text.data[walk->position];

        if (byte != ' ' && byte != '\t' && byte != '\n' && byte != '\r')
            return byte;
    }
    return -1;
}

static bool take_mark(struct json_walk *walk, char mark)
{
    bool found = json_walk_peek(walk) == mark;

    walk->position += found;
    return found;
}

json_t *json_walk_value(struct json_walk *walk, size_t limit, struct error *err)
{
    enum {
        FLAGS = JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL,
    };
    json_error_t problem = {0};
    json_t *value = NULL;
    size_t left, taken;

    if (json_walk_peek(walk) < 0) {
        bad_syntax(walk, walk->position, "it ends early", err);
        return NULL;
    }
    left = walk->text.size - walk->position;
    if (json_load((struct bytes){walk->text.data + walk->position, min_u64(left, limit)}, FLAGS,
                  &value, &problem, err) < 0)
        return NULL;
    taken = (size_t)problem.position;
    if (value)
        walk->position += taken;
    else if (left > limit && taken >= limit)
        (void)error_set(err, ERROR_TOO_LARGE, "its entry in %s passes the limit, %zu bytes",
                        walk->name, limit);
    else
        bad_syntax(walk, walk->position + taken, problem.text, err);
    return value;
}

struct bytes json_walk_bytes(const json_t *string)
{
    return (struct bytes){(const uint8_t *)json_string_value(string), json_string_length(string)};
}

static int walk_member(struct json_walk *walk, json_walk_visit *visit, void *context,
                       struct error *err)
{
    json_t *key;
    int rc;

    if (json_walk_peek(walk) != '"')
        return bad_syntax(walk, walk->position, "expected a name in quotes", err);
    key = json_walk_value(walk, SIZE_MAX, err);
    if (!key)
        return -1;
    if (take_mark(walk, ':'))
        rc = visit(context, json_walk_bytes(key), err);
    else
        rc = bad_syntax(walk, walk->position, "expected ':'", err);
    json_decref(key);
    return rc;
}

int json_walk_object(struct json_walk *walk, json_walk_visit *visit, void *context,
                     struct error *err)
{
    if (!take_mark(walk, '{'))
        return bad_syntax(walk, walk->position, "expected '{'", err);
    if (take_mark(walk, '}'))
        return 0;
    do {
        if (walk_member(walk, visit, context, err) < 0)
            return -1;
    } while (take_mark(walk, ','));
    return take_mark(walk, '}') ? 0 : bad_syntax(walk, walk->position, "expected ',' or '}'", err);
}

int json_walk_array(struct json_walk *walk, json_walk_visit *visit, void *context,
                    struct error *err)
{
    if (!take_mark(walk, '['))
        return bad_syntax(walk, walk->position, "expected '['", err);
    if (take_mark(walk, ']'))
        return 0;
    do {
        if (visit(context, (struct bytes){0}, err) < 0)
            return -1;
    } while (take_mark(walk, ','));
    return take_mark(walk, ']') ? 0 : bad_syntax(walk, walk->position, "expected ',' or ']'", err);
}

int json_walk_end(struct json_walk *walk, struct error *err)
{
    if (json_walk_peek(walk) >= 0)
        return bad_syntax(walk, walk->position, "only spaces may follow the object", err);
    return 0;
}
