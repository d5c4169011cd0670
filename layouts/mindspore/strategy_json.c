/* MindSpore's JSON form of a strategy, and its predict_strategy dict. */
#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "layouts/mindspore/strategy_model.h"

#define refuse(err, ...) error_set(err, ERROR_BAD_FORMAT, __VA_ARGS__)

#define LAYOUTS_KEY "parallel_layout_item"
#define OPERATORS_KEY "parallel_strategy_item"
/* MindSpore's JSON has only the expanded form of a nested map. This key, which MindSpore ignores,
 * keeps the nesting in the files that are written here. */
#define NESTED_KEY "nested_tensor_map"

/* The fields of a parameter, in the order of a predict_strategy list. */
enum field { MATRIX, MAP, ROWS, FIELD, STEP, SIZE, STAGES, FIELD_COUNT };

static const char *const field_keys[] = {
    [MATRIX] = "dev_matrix",          [MAP] = "tensor_map",
    [ROWS] = "param_split_shape",     [FIELD] = "field",
    [STEP] = "opt_weight_shard_step", [SIZE] = "opt_weight_shard_size",
};

bool strategy_is_json_form(const json_t *document)
{
    return json_object_get(document, LAYOUTS_KEY) != NULL;
}

static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

static int read_numbers(const json_t *list, const char *key, struct arena *arena,
                        struct numbers *out, struct error *err)
{
    size_t count = json_array_size(list);
    int64_t *values = arena_alloc(arena, count, sizeof *values, err);
    /* Python callers write 0 or False for "no manual split". */
    bool sound = json_is_array(list) || is_absent(list) || json_is_false(list) ||
                 (json_is_integer(list) && json_integer_value(list) == 0);

    if (!values)
        return -1;
    for (size_t i = 0; sound && i < count; i++) {
        sound = json_is_integer(json_array_get(list, i));
        values[i] = json_integer_value(json_array_get(list, i));
    }
    *out = (struct numbers){count, values};
    return sound ? 0 : refuse(err, "%s must be a list of whole numbers", key);
}

static int read_number(const json_t *value, const char *key, int64_t *out, struct error *err)
{
    *out = json_integer_value(value);
    if (is_absent(value) || json_is_integer(value))
        return 0;
    return refuse(err, "%s must be a whole number", key);
}

static int read_map(const json_t *list, struct arena *arena, struct strategy_entry *entry,
                    struct error *err)
{
    int64_t values[LIMIT_DIMS], nesting[LIMIT_DIMS];
    size_t total = 0, ndim = json_array_size(list);
    bool nested = false;

    for (size_t dim = 0; dim < ndim; dim++) {
        const json_t *group = json_array_get(list, dim);
        size_t count = json_array_size(group) > 0 ? json_array_size(group) : 1;

        if (count > LIMIT_DIMS - total)
            return error_set(err, ERROR_TOO_LARGE, "tensor_map has more than %d entries",
                             LIMIT_DIMS);
        nested = nested || json_is_array(group);
        nesting[dim] = (int64_t)count;
        for (size_t i = 0; i < count; i++) {
            const json_t *axis = json_is_array(group) ? json_array_get(group, i) : group;

            if (!json_is_integer(axis))
                return refuse(err, "each entry of tensor_map must be an axis or a list of axes");
            values[total++] = json_integer_value(axis);
        }
    }
    entry->tensor_map.count = total;
    entry->tensor_map.values = arena_copy(arena, values, total * sizeof *values, err);
    entry->nesting.count = nested ? ndim : 0;
    entry->nesting.values = arena_copy(arena, nesting, ndim * sizeof *nesting, err);
    return entry->tensor_map.values && entry->nesting.values ? 0 : -1;
}

static int read_fields(const json_t *const fields[FIELD_COUNT], struct arena *arena,
                       struct strategy_entry *entry, struct error *err)
{
    if (!json_is_array(fields[MATRIX]) || !json_is_array(fields[MAP]))
        return refuse(err, "dev_matrix and tensor_map must both be lists");
    if (read_numbers(fields[MATRIX], field_keys[MATRIX], arena, &entry->dev_matrix, err) < 0 ||
        read_map(fields[MAP], arena, entry, err) < 0 ||
        read_numbers(fields[ROWS], field_keys[ROWS], arena, &entry->split_rows, err) < 0 ||
        read_number(fields[FIELD], field_keys[FIELD], &entry->field, err) < 0 ||
        read_number(fields[STEP], field_keys[STEP], &entry->shard_step, err) < 0)
        return -1;
    return read_number(fields[SIZE], field_keys[SIZE], &entry->shard_size, err);
}

static int read_object_entry(const json_t *object, struct arena *arena,
                             struct strategy_entry *entry, struct error *err)
{
    const json_t *fields[FIELD_COUNT] = {0};

    for (size_t i = 0; i < STAGES; i++)
        fields[i] = json_object_get(object, field_keys[i]);
    if (json_object_get(object, NESTED_KEY))
        fields[MAP] = json_object_get(object, NESTED_KEY);
    if (read_fields(fields, arena, entry, err) < 0 ||
        read_numbers(json_object_get(object, "indices_offset"), "indices_offset", arena,
                     &entry->split_offsets, err) < 0)
        return -1;
    return read_numbers(json_object_get(object, "tensor_shape"), "tensor_shape", arena,
                        &entry->shape, err);
}

/* The seventh item is a list of stages in the dicts that MindSpore makes from a strategy file. */
static int read_list_entry(const json_t *list, struct arena *arena, struct strategy_entry *entry,
                           struct numbers *stages, struct error *err)
{
    const json_t *fields[FIELD_COUNT];

    if (!json_is_array(list))
        return refuse(err,
                      "expected [dev_matrix, tensor_map, param_split_shape, field_size]; a "
                      "layout is such a dict, a MindSpore strategy, or \"mesh\" and \"rules\"");
    for (size_t i = 0; i < FIELD_COUNT; i++)
        fields[i] = json_array_get(list, i);
    if (json_is_array(fields[STAGES]) &&
        read_numbers(fields[STAGES], "the list of stages", arena, stages, err) < 0)
        return -1;
    /* A network's own parameter_layout_dict has other things in these places. */
    if (json_is_string(json_array_get(list, SIZE)))
        return refuse(err, "this is a network's parameter_layout_dict, whose third item is a slice "
                           "shape; save a strategy file, or give [dev_matrix, tensor_map, [], 0]");
    return read_fields(fields, arena, entry, err);
}

/* Adds the entry under its own name, or once for each of its stages. */
static int add_entry(struct strategy_part *part, size_t *capacity, struct strategy_entry entry,
                     struct numbers stages, struct arena *arena, struct error *err)
{
    const char *name = entry.name;

    if (arena_reserve(arena, &part->entries, capacity, part->entry_count + stages.count + 1,
                      sizeof entry, err) < 0)
        return -1;
    if (stages.count == 0)
        part->entries[part->entry_count++] = entry;
    for (size_t i = 0; i < stages.count; i++) {
        if (stages.values[i] < 0)
            return refuse(err, "a stage cannot be negative");
        if (part->entry_count >= LIMIT_TENSORS)
            return error_set(err, ERROR_TOO_LARGE, "a strategy has at most %d entries",
                             LIMIT_TENSORS);
        entry.name = arena_format(arena, err, "%" PRId64 "-%s", stages.values[i], name);
        if (!entry.name)
            return -1;
        part->entries[part->entry_count++] = entry;
    }
    return 0;
}

static int read_operator(const json_t *object, struct arena *arena, struct strategy_operator *op,
                         struct error *err)
{
    const json_t *list = json_object_get(object, "parallel_strategy");
    struct numbers *inputs = arena_alloc(arena, json_array_size(list), sizeof *inputs, err);
    uint64_t stage = 0;

    if (!inputs)
        return -1;
    if (!json_get_u64(json_object_get(object, "stage"), &stage) || stage > UINT32_MAX)
        return refuse(err, "stage must be a whole number");
    op->stage = (uint32_t)stage;
    op->inputs = inputs;
    op->input_count = json_array_size(list);
    for (size_t i = 0; i < op->input_count; i++)
        if (read_numbers(json_array_get(list, i), "parallel_strategy", arena, &inputs[i], err) < 0)
            return -1;
    return 0;
}

static int read_operators(json_t *object, struct arena *arena, struct strategy_part *part,
                          struct error *err)
{
    const char *name;
    json_t *value;

    part->operators = arena_alloc(arena, json_object_size(object), sizeof *part->operators, err);
    if (!part->operators)
        return -1;
    json_object_foreach (object, name, value) {
        struct strategy_operator *op = &part->operators[part->operator_count++];

        op->name = name;
        if (read_operator(value, arena, op, err) < 0)
            return error_wrap(err, "operator '%.300s'", name);
    }
    return 0;
}

int strategy_read_json(json_t *document, struct arena *arena, struct strategy_part *part,
                       struct error *err)
{
    const bool is_dict = !strategy_is_json_form(document);
    json_t *layouts = is_dict ? document : json_object_get(document, LAYOUTS_KEY), *value;
    size_t capacity = 0;
    const char *name;

    *part = (struct strategy_part){0};
    if (!json_is_object(layouts) && (is_dict || !json_is_null(layouts)))
        return refuse(err, "%s must be a JSON object", is_dict ? "a layout" : LAYOUTS_KEY);
    json_object_foreach (layouts, name, value) {
        struct strategy_entry entry = {.name = name};
        struct numbers stages = {0};
        int rc = is_dict ? read_list_entry(value, arena, &entry, &stages, err)
                         : read_object_entry(value, arena, &entry, err);

        if (rc < 0 || add_entry(part, &capacity, entry, stages, arena, err) < 0)
            return error_wrap(err, "parameter '%.300s'", name);
    }
    return is_dict ? 0 : read_operators(json_object_get(document, OPERATORS_KEY), arena, part, err);
}

/* Each of these gives NULL when memory runs out, and passes on a NULL that it is given. */

static json_t *numbers_json(struct numbers numbers)
{
    json_t *list = json_array();

    for (size_t i = 0; i < numbers.count; i++)
        json_push(&list, json_integer(numbers.values[i]));
    return list;
}

static json_t *nested_json(const struct strategy_entry *entry)
{
    struct numbers group = {0, entry->tensor_map.values};
    json_t *list = json_array();

    for (size_t i = 0; i < entry->nesting.count; i++) {
        group = (struct numbers){(size_t)entry->nesting.values[i], group.values + group.count};
        json_push(&list, numbers_json(group));
    }
    return list;
}

static json_t *entry_json(const struct strategy_entry *entry)
{
    json_t *object = json_object();

    json_put(&object, field_keys[MATRIX], numbers_json(entry->dev_matrix));
    json_put(&object, field_keys[MAP], numbers_json(entry->tensor_map));
    if (entry->nesting.count > 0)
        json_put(&object, NESTED_KEY, nested_json(entry));
    if (entry->shape.count > 0)
        json_put(&object, "tensor_shape", numbers_json(entry->shape));
    if (entry->split_rows.count > 0) {
        json_put(&object, field_keys[ROWS], numbers_json(entry->split_rows));
        json_put(&object, "indices_offset", numbers_json(entry->split_offsets));
    }
    json_put(&object, field_keys[FIELD], json_integer(entry->field));
    json_put(&object, field_keys[STEP], json_integer(entry->shard_step));
    json_put(&object, field_keys[SIZE], json_integer(entry->shard_size));
    return object;
}

static json_t *operator_json(const struct strategy_operator *op)
{
    json_t *inputs = json_array();

    for (size_t i = 0; i < op->input_count; i++)
        json_push(&inputs, numbers_json(op->inputs[i]));
    return json_pack("{s:I, s:o}", "stage", (json_int_t)op->stage, "parallel_strategy", inputs);
}

int strategy_write_json(const struct layout *layout, struct buffer *out, struct error *err)
{
    const struct strategy *s = layout->strategy;
    json_t *operators = json_object(), *layouts = json_object(), *document = json_object();
    struct arena arena = {0};
    int rc;

    for (size_t i = 0; i < s->operator_count; i++)
        json_put(&operators, s->operators[i].name, operator_json(&s->operators[i]));
    for (size_t i = 0; i < s->entry_count; i++)
        json_put(&layouts, strategy_written_name(layout, &s->entries[i], &arena, err),
                 entry_json(&s->entries[i]));
    json_put(&document, "current_stage", json_integer(1));
    json_put(&document, OPERATORS_KEY, operators);
    json_put(&document, LAYOUTS_KEY, layouts);
    rc = json_append(out, document, err);
    json_decref(document);
    arena_release(&arena);
    return rc;
}
