#include "base/python_json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { ESCAPE_SIZE = sizeof "\\u0000" - 1 };

static struct bytes between(const uint8_t *start, const uint8_t *end)
{
    return (struct bytes){start, (size_t)(end - start)};
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || byte == '\n' || byte == '\r';
}

static bool is_in_word(uint8_t byte)
{
    return isalnum(byte) || byte == '-' || byte == '+' || byte == '.';
}

/* The end of the string, word, number or single byte that starts at `at`. */
static const uint8_t *token_end(const uint8_t *at, const uint8_t *end)
{
    if (*at == '"') {
        for (at++; at < end && *at != '"'; at++)
            at += *at == '\\' && at + 1 < end;
        return at < end ? at + 1 : end;
    }
    if (!is_in_word(*at))
        return at + 1;
    while (at < end && is_in_word(*at))
        at++;
    return at;
}

static bool is_word(struct bytes token, const char *word)
{
    return token.size == strlen(word) && memcmp(token.data, word, token.size) == 0;
}

/* Whether the token is a number to Python, but not to jansson. */
static int is_wide_number(struct bytes token, bool *out, struct error *err)
{
    json_error_t problem;
    json_t *value;

    *out = is_word(token, "NaN") || is_word(token, "Infinity") || is_word(token, "-Infinity");
    if (*out || !(isdigit(token.data[0]) || token.data[0] == '-'))
        return 0;
    if (json_load(token, JSON_DECODE_ANY, &value, &problem, err) < 0)
        return -1;
    *out = !value && json_error_code(&problem) == json_error_numeric_overflow;
    json_decref(value);
    return 0;
}

/* The code unit of a \u escape at `at`, or -1 if there is none. */
static long escaped_unit(const uint8_t *at, const uint8_t *end)
{
    char digits[5] = "";

    if (end - at < ESCAPE_SIZE || at[0] != '\\' || at[1] != 'u')
        return -1;
    memcpy(digits, at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static void replace_odd_escapes(uint8_t *at, const uint8_t *end)
{
    for (; at < end; at++) {
        long unit = escaped_unit(at, end);

        if (unit >> 10 == 0xd800 >> 10 && escaped_unit(at + ESCAPE_SIZE, end) >> 10 == 0xdc00 >> 10)
            at += ESCAPE_SIZE;
        else if (unit == 0 || (unit >= 0xd800 && unit <= 0xdfff))
            memcpy(at, "\\ufffd", ESCAPE_SIZE);
        at += *at == '\\' && at + 1 < end;
    }
}

static int append_standard(struct bytes text, struct buffer *out, struct error *err)
{
    const uint8_t *end = text.data + text.size;

    for (const uint8_t *at = text.data; at < end; at = token_end(at, end)) {
        struct bytes token = between(at, token_end(at, end));
        bool wide;

        if (is_wide_number(token, &wide, err) < 0 ||
            (wide ? text_append_json : buffer_append)(out, token.data, token.size, err) < 0)
            return -1;
        if (*at == '"')
            replace_odd_escapes(out->data + out->size - token.size, out->data + out->size);
    }
    return 0;
}

int python_json_parse(struct bytes text, json_t **out, struct error *err)
{
    struct buffer standard = {0};
    int rc = text.size > 0 ? append_standard(text, &standard, err) : 0;

    if (rc == 0)
        rc = json_parse_with((struct bytes){standard.data, standard.size}, 0, out, err);
    buffer_release(&standard);
    return rc;
}

/* The functions below walk a document that has been parsed, and so is well formed. */

static const uint8_t *skip_space(const uint8_t *at, const uint8_t *end)
{
    while (at < end && is_space(*at))
        at++;
    return at;
}

static const uint8_t *value_end(const uint8_t *at, const uint8_t *end)
{
    long depth = 0;

    do {
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        at = token_end(at, end);
    } while (depth > 0);
    return at;
}

/* Narrows *span from an object to the value that counts for the key. If there is none, *span
 * becomes the empty place after the last member. */
static int find_member(struct bytes *span, const char *key, struct error *err)
{
    const uint8_t *end = span->data + span->size;
    const uint8_t *last = span->data + 1;
    struct bytes found = {0};

    for (const uint8_t *at = skip_space(last, end); *at == '"';) {
        const uint8_t *name_end = token_end(at, end);
        const uint8_t *value = skip_space(skip_space(name_end, end) + 1, end);
        json_t *name;

        if (python_json_parse(between(at, name_end), &name, err) < 0)
            return -1;
        last = value_end(value, end);
        if (strcmp(json_string_value(name), key) == 0)
            found = between(value, last);
        json_decref(name);
        at = skip_space(last, end);
        at = *at == ',' ? skip_space(at + 1, end) : at;
    }
    *span = found.size > 0 ? found : between(last, last);
    return 0;
}

static int append_key(struct buffer *out, bool is_first, const char *key, struct error *err)
{
    if ((!is_first && buffer_append(out, ", ", 2, err) < 0) ||
        text_append_json(out, key, strlen(key), err) < 0)
        return -1;
    return buffer_append(out, ": ", 2, err);
}

int python_json_set(struct bytes text, const char *const *path, size_t depth, const json_t *value,
                    struct buffer *out, struct error *err)
{
    const uint8_t *end;
    struct bytes span;
    json_t *document;

    if (python_json_parse(text, &document, err) < 0)
        return -1;
    json_decref(document);
    end = text.data + text.size;
    span = between(skip_space(text_skip_bom(text).data, end), end);
    for (size_t i = 0; i < depth; i++) {
        if (span.size == 0 || span.data[0] != '{')
            return error_set(err, ERROR_BAD_FORMAT, "there is no object to hold \"%.100s\"",
                             path[i]);
        if (find_member(&span, path[i], err) < 0)
            return -1;
    }
    if (buffer_append(out, text.data, (size_t)(span.data - text.data), err) < 0 ||
        (span.size == 0 && append_key(out, span.data[-1] == '{', path[depth - 1], err) < 0) ||
        json_append(out, value, err) < 0)
        return -1;
    span = between(span.data + span.size, end);
    return buffer_append(out, span.data, span.size, err);
}
