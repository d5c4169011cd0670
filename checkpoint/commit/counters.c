#include "checkpoint/commit/counters.h"

#include "base/role.h"
#include "checkpoint/commit/values.h"
#include "checkpoint/survey/steps.h"

struct saved_counter {
    const char *path;
    json_t *value;        /* NULL if the file is encrypted. */
    struct digest digest; /* Of its bytes. */
    struct digest key_check;
};

/* Encrypted values compare only by their digests, and those only under one key. */
static bool differ(const struct saved_counter *a, const struct saved_counter *b)
{
    if (json_is_integer(a->value) && json_is_integer(b->value))
        return json_integer_value(a->value) != json_integer_value(b->value);
    if (json_is_number(a->value) && json_is_number(b->value))
        return json_number_value(a->value) != json_number_value(b->value);
    return digest_equal(&a->key_check, &b->key_check) && !digest_equal(&a->digest, &b->digest);
}

static int refuse(const char *name, const struct saved_counter *a, const struct saved_counter *b,
                  struct error *err)
{
    if (json_is_number(a->value) && json_is_number(b->value))
        return error_set_code(
            err, CODE_MIXED_STEPS, "%s is %.17g in %s but %.17g in %s; " STEPS_WAY_OUT, name,
            json_number_value(a->value), a->path, json_number_value(b->value), b->path);
    return error_set_code(err, CODE_MIXED_STEPS, "%s differs between %s and %s; " STEPS_WAY_OUT,
                          name, a->path, b->path);
}

static int remember(struct counters *counters, const char *name,
                    const struct saved_counter *counter, struct error *err)
{
    const char *key = arena_strdup(&counters->arena, name, err);

    if (!key ||
        arena_reserve(&counters->arena, &counters->items, &counters->capacity, counters->count + 1,
                      sizeof *counter, err) < 0 ||
        table_put_text(&counters->by_name, key, counters->count, err) < 0)
        return -1;
    counters->items[counters->count++] = *counter;
    json_incref(counter->value);
    return 0;
}

static int check_piece(struct counters *counters, const char *path,
                       const struct file_record *record, const struct piece *piece,
                       struct error *err)
{
    const char *name = piece->tensor.name;
    struct saved_counter counter = {.path = path, .digest = piece->digest};
    size_t first;
    int rc = 0;

    /* The digest of a view also covers the rest of its storage. */
    if (piece->value)
        counter.digest = digest_of(piece->value, piece->tensor.bytes);
    if (record->map.encryption)
        counter.key_check = record->map.encryption->key_check;
    if (values_read(piece, &counter.value, err) < 0)
        return -1;
    if (!table_get_text(&counters->by_name, name, &first))
        rc = remember(counters, name, &counter, err);
    else if (differ(&counters->items[first], &counter))
        rc = refuse(name, &counters->items[first], &counter, err);
    json_decref(counter.value);
    return rc;
}

int counters_check(struct counters *counters, const char *path, const struct file_record *record,
                   bool *found, struct error *err)
{
    for (size_t i = 0; i < record->piece_count; i++) {
        const struct piece *piece = &record->pieces[i];
        enum role_kind kind;

        if (!tensor_is_value(&piece->tensor))
            continue;
        kind = role_of_tensor(&piece->tensor, (struct role_lookup){0}).kind;
        if (kind != ROLE_STEP_COUNTER && kind != ROLE_EPOCH_COUNTER)
            continue;
        *found = true;
        if (check_piece(counters, path, record, piece, err) < 0)
            return -1;
    }
    return 0;
}

void counters_release(struct counters *counters)
{
    for (size_t i = 0; i < counters->count; i++)
        json_decref(counters->items[i].value);
    table_release(&counters->by_name);
    arena_release(&counters->arena);
}
