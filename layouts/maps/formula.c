#include "layouts/maps/formula.h"

#include <ctype.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"

enum { DEPTH_MAX = 32, STEPS_MAX = 500, TEXT_MAX = 1024 };

struct formula_value {
    enum { VALUE_NULL, VALUE_NUMBER, VALUE_TEXT, VALUE_OTHER } kind;
    int64_t number; /* A boolean is 0 or 1. */
    struct bytes text;
    const json_t *other;
};

/* A formula is worked out while it is read. */
struct formula_reader {
    const struct formula_scope *scope;
    const char *at;
    bool skipping; /* Only the syntax counts, as on the right of an `or` that is settled. */
    bool uses_config;
    unsigned depth, steps;
    struct bytes absent; /* The last key that the config lacked. */
    struct error *err;
};

static int read_or(struct formula_reader *r, struct formula_value *out);

static struct formula_value number_value(int64_t number)
{
    return (struct formula_value){.kind = VALUE_NUMBER, .number = number};
}

static bool is_whole(double real)
{
    return real > -0x1p63 && real < 0x1p63 && real == (double)(int64_t)real;
}

static struct formula_value value_of(const json_t *json)
{
    if (!json || json_is_null(json))
        return (struct formula_value){0};
    if (json_is_integer(json) || json_is_boolean(json))
        return number_value(json_is_true(json) ? 1 : json_integer_value(json));
    if (json_is_real(json) && is_whole(json_real_value(json)))
        return number_value((int64_t)json_real_value(json));
    if (json_is_string(json))
        return (struct formula_value){
            .kind = VALUE_TEXT,
            .text = {(const uint8_t *)json_string_value(json), json_string_length(json)}};
    return (struct formula_value){.kind = VALUE_OTHER, .other = json};
}

static bool is_true(struct formula_value value)
{
    return value.number != 0 || value.text.size > 0 || json_is_real(value.other) ||
           json_array_size(value.other) > 0 || json_object_size(value.other) > 0;
}

static bool are_equal(struct formula_value a, struct formula_value b)
{
    return a.kind == b.kind && a.number == b.number && (!a.other || json_equal(a.other, b.other)) &&
           a.text.size == b.text.size &&
           (a.text.size == 0 || memcmp(a.text.data, b.text.data, a.text.size) == 0);
}

static bool is_name_part(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

static bool take(struct formula_reader *r, const char *token)
{
    r->at += strspn(r->at, " ");
    if (!text_starts_with(r->at, token) ||
        (is_name_part(*token) && is_name_part(r->at[strlen(token)])))
        return false;
    r->at += strlen(token);
    return true;
}

static int refuse_syntax(const struct formula_reader *r)
{
    if (!*r->at)
        return error_set(r->err, ERROR_BAD_FORMAT, "it ends too early");
    return error_set(r->err, ERROR_BAD_FORMAT, "it makes no sense from '%.40s' on", r->at);
}

static int refuse_value(const struct formula_reader *r, const char *problem)
{
    if (r->absent.size > 0)
        return error_set_code(r->err, CODE_CONFIG_MISMATCH, "%s, and config.json has no \"%.*s\"",
                              problem, (int)r->absent.size, (const char *)r->absent.data);
    return error_set_code(r->err, CODE_CONFIG_MISMATCH, "%s", problem);
}

static int read_formula(struct formula_reader *r, const json_t *formula, struct formula_value *out)
{
    const char *outer = r->at;

    if (!json_is_string(formula)) {
        *out = value_of(formula);
        return 0;
    }
    r->at = json_string_value(formula);
    if (read_or(r, out) < 0)
        return -1;
    r->at += strspn(r->at, " ");
    if (*r->at)
        return refuse_syntax(r);
    r->at = outer;
    return 0;
}

static int look_up(struct formula_reader *r, const char *name, size_t size,
                   struct formula_value *out)
{
    const struct formula_scope *scope = r->scope;
    const char *key;
    json_t *found;
    size_t index = 0;

    json_object_foreach ((json_t *)scope->counts, key, found) {
        if (strlen(key) == size && memcmp(key, name, size) == 0) {
            *out = number_value(scope->indices ? (int64_t)scope->indices[index] : 0);
            return 0;
        }
        index++;
    }
    found = json_object_getn(scope->switches, name, size);
    if (!found && (found = json_object_getn(scope->sizes, name, size)))
        return r->skipping ? 0 : read_formula(r, found, out);
    if (!found) {
        r->uses_config = true;
        found = json_object_getn(scope->config, name, size);
        if (!r->skipping && value_of(found).kind == VALUE_NULL)
            r->absent = (struct bytes){(const uint8_t *)name, size};
    }
    *out = value_of(found);
    return 0;
}

static int read_atom(struct formula_reader *r, struct formula_value *out)
{
    size_t size = 0;
    uint64_t number;

    *out = (struct formula_value){0};
    if (++r->steps > STEPS_MAX)
        return error_set(r->err, ERROR_BAD_FORMAT, "it has more than %d terms", STEPS_MAX);
    if (take(r, "("))
        return read_or(r, out) < 0 ? -1 : take(r, ")") ? 0 : refuse_syntax(r);
    if (take(r, "'")) {
        out->kind = VALUE_TEXT;
        out->text = (struct bytes){(const uint8_t *)r->at, strcspn(r->at, "'")};
        r->at += out->text.size;
        return take(r, "'") ? 0 : refuse_syntax(r);
    }
    if (take(r, "null"))
        return 0;

    const char *const words[] = {"false", "true", "reverse"};
    const int64_t meanings[] = {0, 1, r->scope->reverse};

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (take(r, words[i])) {
            *out = number_value(meanings[i]);
            return 0;
        }
    }
    while (is_name_part(r->at[size]))
        size++;
    if (size > 0 && !isdigit((unsigned char)*r->at)) {
        r->at += size;
        return look_up(r, r->at - size, size, out);
    }
    if (!text_parse_u64(r->at, size, &number) || number > INT64_MAX)
        return refuse_syntax(r);
    r->at += size;
    *out = number_value((int64_t)number);
    return 0;
}

static int calculate(const struct formula_reader *r, char sign, struct formula_value *left,
                     struct formula_value right)
{
    const int64_t a = left->number, b = right.number;
    bool overflows = false;

    if (r->skipping)
        return 0;
    if (left->kind != VALUE_NUMBER || right.kind != VALUE_NUMBER)
        return refuse_value(r, "it needs whole numbers");
    if (sign == '+')
        overflows = __builtin_add_overflow(a, b, &left->number);
    else if (sign == '-')
        overflows = __builtin_sub_overflow(a, b, &left->number);
    else if (sign == '*')
        overflows = __builtin_mul_overflow(a, b, &left->number);
    else if (b <= 0 || (sign == '/' && a % b != 0))
        return error_set_code(r->err, CODE_CONFIG_MISMATCH, "%ld cannot be divided by %ld", a, b);
    else
        left->number = sign == '/' ? a / b : (a % b + (a % b < 0 ? b : 0));
    return overflows ? refuse_value(r, "its value is too large") : 0;
}

/* Reads a sum, or with `products` one of its terms. */
static int read_chain(struct formula_reader *r, bool products, struct formula_value *out)
{
    struct formula_value right;

    if ((products ? read_atom(r, out) : read_chain(r, true, out)) < 0)
        return -1;
    while (products ? take(r, "*") || take(r, "/") || take(r, "%") : take(r, "+") || take(r, "-")) {
        char sign = r->at[-1];

        if ((products ? read_atom(r, &right) : read_chain(r, true, &right)) < 0 ||
            calculate(r, sign, out, right) < 0)
            return -1;
    }
    return 0;
}

/* Python's `in`: an item of a list, a key of an object, or a part of a text. */
static bool is_in(struct formula_value value, struct formula_value whole)
{
    const struct bytes text = value.text;

    if (value.kind == VALUE_TEXT && whole.kind == VALUE_TEXT)
        return memmem(whole.text.data, whole.text.size, text.data, text.size) != NULL;
    if (value.kind == VALUE_TEXT && json_is_object(whole.other))
        return json_object_getn(whole.other, (const char *)text.data, text.size) != NULL;
    for (size_t i = 0; i < json_array_size(whole.other); i++) {
        if (are_equal(value, value_of(json_array_get(whole.other, i))))
            return true;
    }
    return false;
}

static int read_comparison(struct formula_reader *r, struct formula_value *out)
{
    static const char *const signs[] = {"in", "==", "!=", "<=", ">=", "<", ">"};
    const size_t first_order = 3;
    struct formula_value left, right;
    size_t sign = 0;

    if (read_chain(r, false, out) < 0)
        return -1;
    while (sign < COUNT_OF(signs) && !take(r, signs[sign]))
        sign++;
    if (sign == COUNT_OF(signs))
        return 0;
    left = *out;
    if (read_chain(r, false, &right) < 0)
        return -1;
    if (!r->skipping && sign >= first_order &&
        (left.kind != VALUE_NUMBER || right.kind != VALUE_NUMBER))
        return refuse_value(r, "it needs whole numbers");

    const int64_t a = left.number, b = right.number;
    const bool equal = are_equal(left, right);
    const bool results[] = {is_in(left, right), equal, !equal, a <= b, a >= b, (a < b), (a > b)};

    *out = number_value(results[sign]);
    return 0;
}

static int read_not(struct formula_reader *r, struct formula_value *out)
{
    size_t count = 0;

    while (take(r, "not"))
        count++;
    if (read_comparison(r, out) < 0)
        return -1;
    if (count > 0)
        *out = number_value(is_true(*out) == (count % 2 == 0));
    return 0;
}

/* As in Python, the value is that of the first operand that settles the result. */
static int read_logic(struct formula_reader *r, bool is_or, struct formula_value *out)
{
    const bool was_skipping = r->skipping;
    struct formula_value next;

    do {
        if ((is_or ? read_logic(r, false, &next) : read_not(r, &next)) < 0)
            return -1;
        if (r->skipping == was_skipping)
            *out = next;
        r->skipping |= is_true(*out) == is_or;
    } while (take(r, is_or ? "or" : "and"));
    r->skipping = was_skipping;
    return 0;
}

static int read_or(struct formula_reader *r, struct formula_value *out)
{
    if (++r->depth > DEPTH_MAX)
        return error_set(r->err, ERROR_BAD_FORMAT,
                         "it is nested too deeply, or a size is defined by itself");
    if (read_logic(r, true, out) < 0)
        return -1;
    r->depth--;
    return 0;
}

static int name_formula(const json_t *formula, struct error *err)
{
    if (!json_is_string(formula))
        return -1;
    return error_wrap(err, "formula '%.200s'", json_string_value(formula));
}

int formula_check(const json_t *formula, const struct formula_scope *scope, bool *uses_config,
                  struct error *err)
{
    struct formula_reader reader = {.scope = scope, .skipping = true, .err = err};
    struct formula_value value;

    if (!json_is_integer(formula) && !json_is_boolean(formula) &&
        (!json_is_string(formula) || json_string_length(formula) > TEXT_MAX))
        return error_set(err, ERROR_BAD_FORMAT,
                         "a formula is a whole number, a boolean, or text of up to %d bytes",
                         TEXT_MAX);
    if (read_formula(&reader, formula, &value) < 0)
        return name_formula(formula, err);
    *uses_config |= reader.uses_config;
    return 0;
}

int formula_truth(const json_t *formula, const struct formula_scope *scope, bool *out,
                  struct error *err)
{
    struct formula_reader reader = {.scope = scope, .err = err};
    struct formula_value value;

    if (read_formula(&reader, formula, &value) < 0)
        return name_formula(formula, err);
    *out = is_true(value);
    return 0;
}

int formula_length(const json_t *formula, const struct formula_scope *scope, uint64_t *out,
                   struct error *err)
{
    struct formula_reader reader = {.scope = scope, .err = err};
    struct formula_value value;

    if (read_formula(&reader, formula, &value) < 0 ||
        (value.number <= 0 && refuse_value(&reader, "it gives no whole number above 0") < 0))
        return name_formula(formula, err);
    *out = (uint64_t)value.number;
    return 0;
}
