#include "formats/pytorch/tensors.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"
#include "base/table.h"
#include "formats/pytorch/rebuild.h"

/* Work is counted in bytes: those of each tensor and its name, and these for each visit. Even the
 * smallest pickle may do FREE_WORK. */
enum { VISIT_WORK = 16, FREE_WORK = 16 << 20 };

enum visit_state { UNSEEN, ENTERED, WITHOUT_TENSORS };

/* One step from the outside in: a key, or else a place in a list. */
struct path_step {
    const struct pickle_value *key;
    size_t place;
    const struct path_step *outer;
};

struct tensor_search {
    struct arena *arena;
    struct torch_tensors found;
    size_t tensor_capacity;
    struct table storages, names;
    uint8_t *states; /* An enum visit_state for each value. */
    struct buffer name;
    uint64_t work_left;
    struct error *err;
};

static int find_storages(struct tensor_search *s, const struct pickle *pickle)
{
    struct torch_tensors *found = &s->found;
    size_t count = pickle->persistent_count;
    enum dtype *dtypes = arena_alloc(s->arena, count, sizeof *dtypes, s->err);

    found->storages = dtypes ? arena_alloc(s->arena, count, sizeof *found->storages, s->err) : NULL;
    if (!found->storages)
        return -1;
    for (size_t i = 0; i < count; i++) {
        struct rebuilt_storage storage;
        size_t at = found->storage_count;

        if (rebuild_is_source(pickle->persistent[i]))
            continue;
        if (rebuild_storage(pickle->persistent[i], &storage, s->err) < 0)
            return -1;
        if (!table_get_text(&s->storages, storage.whole.key, &at)) {
            if (table_put_text(&s->storages, storage.whole.key, at, s->err) < 0)
                return -1;
            found->storages[found->storage_count++] = storage.whole;
            dtypes[at] = storage.dtype;
        } else if (found->storages[at].bytes != storage.whole.bytes ||
                   (storage.whole.bytes && dtypes[at] != storage.dtype)) {
            return error_set(s->err, ERROR_BAD_FORMAT, "storage %s has two sizes or dtypes",
                             storage.whole.key);
        }
    }
    return 0;
}

static int spend(struct tensor_search *s, uint64_t work)
{
    if (work > s->work_left)
        return error_set(s->err, ERROR_TOO_LARGE,
                         "the pickle repeats its values to more than %d times its size",
                         LIMIT_PICKLE_REPEATS);
    s->work_left -= work;
    return 0;
}

static int name_too_long(const struct tensor_search *s)
{
    return error_set(s->err, ERROR_TOO_LARGE, "a tensor's name is longer than %d bytes: %.60s",
                     LIMIT_TENSOR_NAME, buffer_text(&s->name));
}

/* Writes the keys as Python's str does. Clears *named if one has no such form here. */
static int write_name(struct tensor_search *s, const struct path_step *step, bool *named)
{
    const struct pickle_value *key = step->key;
    const char *text = NULL;

    if (step->outer &&
        (write_name(s, step->outer, named) < 0 || buffer_append_text(&s->name, ".", s->err) < 0))
        return -1;
    if (!key)
        return buffer_append_decimal(&s->name, step->place, s->err);
    if (key->kind == PICKLE_INT)
        return buffer_printf(&s->name, s->err, "%" PRId64, key->integer);
    if (key->kind == PICKLE_TEXT && s->name.size + key->count > LIMIT_TENSOR_NAME)
        return name_too_long(s);
    if (key->kind == PICKLE_BOOL)
        text = key->integer ? "True" : "False";
    else
        text = pickle_is_none(key) ? "None" : pickle_text(key);
    *named = *named && text;
    return buffer_append_text(&s->name, text ? text : "?", s->err);
}

static void refuse(struct tensor_search *s, struct torch_tensor *tensor, const char *refusal)
{
    s->found.refused_count += tensor->storage != TORCH_NO_STORAGE;
    tensor->storage = TORCH_NO_STORAGE;
    tensor->refusal = refusal;
}

static int add_tensor(struct tensor_search *s, const struct pickle_value *value,
                      const struct path_step *path)
{
    static const char CLASH[] = "is the name of more than one tensor";
    struct torch_tensors *found = &s->found;
    struct torch_tensor *tensor = NULL;
    const char *key = NULL, *name = NULL;
    bool named = true;
    size_t twin = 0;

    if (found->count == LIMIT_TENSORS)
        return error_set(s->err, ERROR_TOO_LARGE, "the pickle holds more than %d tensors",
                         LIMIT_TENSORS);
    buffer_clear(&s->name);
    if ((path ? write_name(s, path, &named) : buffer_append_text(&s->name, "tensor", s->err)) < 0)
        return -1;
    if (s->name.size > LIMIT_TENSOR_NAME)
        return name_too_long(s);
    name = arena_strdup(s->arena, buffer_text(&s->name), s->err);
    if (!name || arena_reserve(s->arena, &found->tensors, &s->tensor_capacity, found->count + 1,
                               sizeof *tensor, s->err) < 0)
        return -1;
    tensor = &found->tensors[found->count++];
    tensor->tensor.name = name;
    if (rebuild_tensor(value, s->arena, tensor, &key, s->err) < 0)
        return error_wrap(s->err, "tensor %s", name);
    if (tensor->refusal)
        refuse(s, tensor, tensor->refusal);
    else if (!named || !*name)
        refuse(s, tensor, "lies under a key that makes no name");
    else
        table_get_text(&s->storages, key, &tensor->storage);
    if (table_get_text(&s->names, name, &twin)) {
        refuse(s, &found->tensors[twin], CLASH);
        refuse(s, tensor, CLASH);
    } else if (table_put_text(&s->names, name, found->count - 1, s->err) < 0) {
        return -1;
    }
    return spend(s,
                 sizeof *tensor + s->name.size + 2 * sizeof(uint64_t) * tensor->tensor.shape.ndim);
}

static int visit(struct tensor_search *s, const struct pickle_value *value,
                 const struct path_step *path, unsigned depth);

static int visit_contents(struct tensor_search *s, const struct pickle_value *value,
                          const struct path_step *path, unsigned depth)
{
    size_t pairs = pickle_pair_count(value), length = pickle_length(value);
    const struct pickle_object *object = value->kind == PICKLE_OBJECT ? value->object : NULL;

    for (size_t i = 0; i < pairs; i++) {
        struct path_step step = {pickle_pair_key(value, i), i, path};

        if (visit(s, pickle_pair_value(value, i), &step, depth) < 0)
            return -1;
    }
    for (size_t i = 0; i < length; i++) {
        struct path_step step = {NULL, i, path};

        if (visit(s, pickle_item(value, i), &step, depth) < 0)
            return -1;
    }
    /* The attributes of a dict or list are not its items, and may repeat them. */
    if (!object || pairs || length)
        return 0;
    /* A named tuple's fields are its arguments. */
    if (visit(s, object->arguments, path, depth) < 0 || visit(s, object->keywords, path, depth) < 0)
        return -1;
    /* State that is itself a tensor must not pass for the object. */
    if (object->state && rebuild_is_tensor(object->state))
        return visit(s, object->state, &(struct path_step){NULL, object->arguments->count, path},
                     depth);
    return visit(s, object->state, path, depth);
}

static int visit(struct tensor_search *s, const struct pickle_value *value,
                 const struct path_step *path, unsigned depth)
{
    size_t before = s->found.count;

    if (spend(s, VISIT_WORK) < 0)
        return -1;
    if (!value || value->kind < PICKLE_TUPLE || s->states[value->number] != UNSEEN)
        return 0;
    if (rebuild_is_tensor(value))
        return add_tensor(s, value, path);
    if (depth == LIMIT_PICKLE_DEPTH)
        return error_set(s->err, ERROR_TOO_LARGE, "the pickle's values nest more than %d deep",
                         LIMIT_PICKLE_DEPTH);
    s->states[value->number] = ENTERED;
    if (visit_contents(s, value, path, depth + 1) < 0)
        return -1;
    s->states[value->number] = s->found.count == before ? WITHOUT_TENSORS : UNSEEN;
    return 0;
}

static int finish(struct tensor_search *s, int rc, struct torch_tensors *out)
{
    if (rc == 0)
        *out = s->found;
    table_release(&s->storages);
    table_release(&s->names);
    buffer_release(&s->name);
    mem_free(s->states);
    return rc;
}

int torch_storages_find(const struct pickle *pickle, struct arena *arena, struct torch_tensors *out,
                        struct error *err)
{
    struct tensor_search s = {.arena = arena, .err = err};

    return finish(&s, find_storages(&s, pickle), out);
}

int torch_tensors_find(const struct pickle *pickle, struct arena *arena, struct torch_tensors *out,
                       struct error *err)
{
    struct tensor_search s = {.arena = arena, .err = err};

    s.work_left = FREE_WORK + (uint64_t)LIMIT_PICKLE_REPEATS * pickle->size;
    s.states = mem_alloc(pickle->value_count, 1, err);
    if (!s.states || find_storages(&s, pickle) < 0)
        return finish(&s, -1, out);
    return finish(&s, visit(&s, pickle->root, NULL, 0), out);
}
