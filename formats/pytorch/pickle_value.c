/* The accessors of pickle.h. */
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "formats/pytorch/pickle.h"

static bool is_kind(const struct pickle_value *value, enum pickle_kind kind)
{
    return value && value->kind == kind;
}

static const struct pickle_value *sequence_of(const struct pickle_value *value)
{
    if (pickle_is_a(value, "torch.Size"))
        value = pickle_argument(value, 0);
    else if (is_kind(value, PICKLE_OBJECT))
        value = value->object->list;
    if (is_kind(value, PICKLE_TUPLE) || is_kind(value, PICKLE_LIST) || is_kind(value, PICKLE_SET))
        return value;
    return NULL;
}

size_t pickle_length(const struct pickle_value *value)
{
    const struct pickle_value *sequence = sequence_of(value);

    return sequence ? sequence->count : 0;
}

const struct pickle_value *pickle_item(const struct pickle_value *value, size_t index)
{
    const struct pickle_value *sequence = sequence_of(value);

    return sequence && index < sequence->count ? sequence->items[index] : NULL;
}

/* A dict, or the list of pairs that Python 2 makes an OrderedDict from. */
static const struct pickle_value *pairs_of(const struct pickle_value *value)
{
    if (is_kind(value, PICKLE_OBJECT) && value->object->dict)
        return value->object->dict;
    if (pickle_is_a(value, "collections.OrderedDict") ||
        pickle_is_a(value, "collections.Counter")) {
        value = pickle_argument(value, 0);
        if (is_kind(value, PICKLE_LIST))
            return value;
    }
    return is_kind(value, PICKLE_DICT) ? value : NULL;
}

size_t pickle_pair_count(const struct pickle_value *value)
{
    const struct pickle_value *pairs = pairs_of(value);

    if (!pairs)
        return 0;
    return pairs->kind == PICKLE_DICT ? pairs->count / 2 : pairs->count;
}

static const struct pickle_value *pair_part(const struct pickle_value *value, size_t index,
                                            size_t part)
{
    const struct pickle_value *pairs = pairs_of(value);

    if (is_kind(pairs, PICKLE_DICT))
        return index < pairs->count / 2 ? pairs->items[2 * index + part] : NULL;
    return pickle_item(pickle_item(pairs, index), part);
}

const struct pickle_value *pickle_pair_key(const struct pickle_value *value, size_t index)
{
    return pair_part(value, index, 0);
}

const struct pickle_value *pickle_pair_value(const struct pickle_value *value, size_t index)
{
    return pair_part(value, index, 1);
}

const struct pickle_value *pickle_get(const struct pickle_value *value, const char *key)
{
    size_t size = strlen(key);

    for (size_t i = pickle_pair_count(value); i-- > 0;) {
        const struct pickle_value *found = pickle_pair_key(value, i);

        if (is_kind(found, PICKLE_TEXT) && found->count == size && !memcmp(found->text, key, size))
            return pickle_pair_value(value, i);
    }
    return NULL;
}

const char *pickle_global(const struct pickle_value *value)
{
    return is_kind(value, PICKLE_GLOBAL) ? value->text : NULL;
}

const char *pickle_class(const struct pickle_value *value)
{
    return is_kind(value, PICKLE_OBJECT) ? pickle_global(value->object->callable) : NULL;
}

bool pickle_is_a(const struct pickle_value *value, const char *class_name)
{
    const char *name = pickle_class(value);

    return name && !strcmp(name, class_name);
}

const struct pickle_value *pickle_argument(const struct pickle_value *value, size_t index)
{
    if (!is_kind(value, PICKLE_OBJECT) || index >= value->object->arguments->count)
        return NULL;
    return value->object->arguments->items[index];
}

const struct pickle_value *pickle_state(const struct pickle_value *value)
{
    return is_kind(value, PICKLE_OBJECT) ? value->object->state : NULL;
}

const struct pickle_value *pickle_attribute(const struct pickle_value *value, const char *name)
{
    const struct pickle_value *state = pickle_state(value), *slot = NULL;

    if (!is_kind(state, PICKLE_TUPLE) || state->count != 2)
        return pickle_get(state, name);
    slot = pickle_get(state->items[1], name);
    return slot ? slot : pickle_get(state->items[0], name);
}

bool pickle_is_none(const struct pickle_value *value)
{
    return is_kind(value, PICKLE_NONE);
}

const char *pickle_text(const struct pickle_value *value)
{
    if (!is_kind(value, PICKLE_TEXT) || strlen(value->text) != value->count ||
        !text_is_utf8(value->text, value->count))
        return NULL;
    return value->text;
}

bool pickle_int(const struct pickle_value *value, int64_t *out)
{
    if (!is_kind(value, PICKLE_INT) && !is_kind(value, PICKLE_BOOL))
        return false;
    *out = value->integer;
    return true;
}

bool pickle_u64(const struct pickle_value *value, uint64_t *out)
{
    int64_t integer = 0;

    if (!pickle_int(value, &integer) || integer < 0)
        return false;
    *out = (uint64_t)integer;
    return true;
}

bool pickle_shape(const struct pickle_value *value, uint64_t *dims, struct shape *out)
{
    const struct pickle_value *sequence = sequence_of(value);

    if (!sequence || sequence->kind == PICKLE_SET || sequence->count > LIMIT_DIMS)
        return false;
    for (size_t i = 0; i < sequence->count; i++)
        if (!pickle_u64(sequence->items[i], &dims[i]))
            return false;
    *out = (struct shape){sequence->count, dims};
    return true;
}
