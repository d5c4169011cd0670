#include "layouts/mindspore/mindformers.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "layouts/box_layout.h"

#define refuse(err, ...) error_set(err, ERROR_BAD_FORMAT, __VA_ARGS__)

#define TENSORS_KEY "state_dict_metadata"

enum { NUMBER_DIGITS = 7 };

static bool ends_with_word(const char *name, size_t size, const char *word)
{
    size_t length = strlen(word);

    return size >= length && memcmp(name + size - length, word, length) == 0 &&
           (size == length || name[size - length - 1] == '-');
}

bool mindformers_file_rank(const char *path, uint32_t *rank, uint32_t *world)
{
    const size_t ending = 2 * (1 + NUMBER_DIGITS) + strlen(".safetensors");
    const char *name = text_base_name(path), *numbers;
    uint64_t first, second;
    size_t stem;

    if (strlen(name) < ending || !text_ends_with_nocase(name, ".safetensors"))
        return false;
    stem = strlen(name) - ending;
    numbers = name + stem;
    if (!ends_with_word(name, stem, "model") && !ends_with_word(name, stem, "opt"))
        return false;
    if (numbers[0] != '-' || !text_parse_u64(numbers + 1, NUMBER_DIGITS, &first) ||
        numbers[1 + NUMBER_DIGITS] != '-' ||
        !text_parse_u64(numbers + 2 + NUMBER_DIGITS, NUMBER_DIGITS, &second) || first >= second)
        return false;
    *rank = (uint32_t)first;
    *world = (uint32_t)second;
    return true;
}

/* A key of storage_data is a Python tuple as text: "('name', (3,))". */
static int parse_key(const char *key, char name[LIMIT_TENSOR_NAME + 1], uint64_t *slice,
                     struct error *err)
{
    const char *next = key + 2;
    size_t size = 0, digits;

    if (key[0] != '(' || (key[1] != '\'' && key[1] != '"'))
        return refuse(err, "expected a key like ('name', (0,))");
    for (; *next && *next != key[1] && size < LIMIT_TENSOR_NAME; next++) {
        next += next[0] == '\\' && next[1] != '\0';
        name[size++] = *next;
    }
    name[size] = '\0';
    if (*next != key[1] || !text_starts_with(next + 1, ", ("))
        return refuse(err, "expected a key like ('name', (0,))");
    next += strlen("', (");
    digits = strspn(next, "0123456789");
    if (!text_parse_u64(next, digits, slice) || strcmp(next + digits, ",))") != 0)
        return refuse(err, "expected one slice number, as in ('name', (0,))");
    return 0;
}

struct saved_box {
    uint32_t ndim;
    uint64_t whole[LIMIT_DIMS], offsets[LIMIT_DIMS], lengths[LIMIT_DIMS];
};

/* The slice number is no offset: it counts through axis_fragmentations in row-major order. */
static int find_box(const json_t *tensor, uint64_t slice, struct saved_box *out, struct error *err)
{
    const json_t *shape = json_object_get(tensor, "global_shape");
    const json_t *cuts = json_object_get(tensor, "axis_fragmentations");
    size_t ndim = json_array_size(shape);

    if (!json_is_array(shape) || ndim > LIMIT_DIMS || (ndim > 0 && json_array_size(cuts) != ndim))
        return refuse(err, TENSORS_KEY " needs its global_shape and as many axis_fragmentations");
    out->ndim = (uint32_t)ndim;
    for (size_t dim = ndim; dim-- > 0;) {
        uint64_t count = 0;

        if (!json_get_u64(json_array_get(shape, dim), &out->whole[dim]) ||
            !json_get_u64(json_array_get(cuts, dim), &count) || count == 0 ||
            out->whole[dim] % count != 0)
            return refuse(err, "its axis_fragmentations do not divide its global_shape");
        out->lengths[dim] = out->whole[dim] / count;
        out->offsets[dim] = slice % count * out->lengths[dim];
        slice /= count;
    }
    return slice == 0 ? 0 : refuse(err, "its axis_fragmentations make no slice of that number");
}

/* Every copy of a slice repeats the same group, so only the first copy's is read. */
static int add_copy(struct layout *layout, struct box_layout_tensor *tensor, const uint64_t *box,
                    const json_t *copy, bool is_first, struct error *err)
{
    const char *file = json_string_value(json_object_get(copy, "file_name"));
    const json_t *group = is_first ? json_object_get(copy, "rank_group") : NULL;
    uint64_t rank;

    if (!file || !json_get_u64(json_object_get(copy, "storage_rank"), &rank))
        return refuse(err, "each copy needs a file_name and a storage_rank");
    if (box_layout_hold(layout, tensor, rank, box, err) < 0 ||
        box_layout_add_file(layout, file, (uint32_t)rank, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(group); i++) {
        if (!json_get_u64(json_array_get(group, i), &rank))
            return refuse(err, "rank_group must list ranks");
        if (box_layout_hold(layout, tensor, rank, box, err) < 0)
            return -1;
    }
    return 0;
}

/* A place on the device matrix, as slice numbers count it: each entry of the tensor map, nested or
 * not, is one digit. A map counts the device axes from the right. */
static int count_slice(const json_t *map, const json_t *matrix, uint64_t place, uint64_t *slice,
                       struct error *err)
{
    size_t axes = json_array_size(matrix);
    uint64_t size = 1, axis;

    for (size_t i = 0; i < json_array_size(map); i++)
        if (count_slice(json_array_get(map, i), matrix, place, slice, err) < 0)
            return -1;
    if (!json_get_u64(map, &axis))
        return 0;
    for (size_t i = 0; i <= axis; i++) {
        place /= size;
        if (i >= axes || !json_get_u64(json_array_get(matrix, axes - 1 - i), &size) || size == 0)
            return refuse(err, "its tensor_map does not fit its device_matrix");
    }
    *slice = *slice * size + place % size;
    return 0;
}

/* MindFormers 1.8 writes no rank_group, so only the tensor's layout shows who else holds a slice.
 */
static int add_replicas(struct layout *layout, struct box_layout_tensor *tensor,
                        const json_t *described, struct error *err)
{
    const json_t *mesh = json_object_get(described, "layout");
    const json_t *ranks = json_object_get(mesh, "rank_list");

    for (size_t place = 0; place < json_array_size(ranks); place++) {
        uint64_t slice = 0, rank;
        const uint64_t *kept;
        struct saved_box box;

        if (!json_get_u64(json_array_get(ranks, place), &rank))
            return refuse(err, "rank_list must list ranks");
        if (count_slice(json_object_get(mesh, "tensor_map"), json_object_get(mesh, "device_matrix"),
                        place, &slice, err) < 0 ||
            find_box(described, slice, &box, err) < 0 ||
            !(kept = box_layout_box(layout, tensor, box.offsets, box.lengths, err)) ||
            box_layout_hold(layout, tensor, rank, kept, err) < 0)
            return -1;
    }
    return 0;
}

static int add_slice(struct layout *layout, const json_t *tensors, const char *key,
                     const json_t *copies, struct error *err)
{
    char name[LIMIT_TENSOR_NAME + 1];
    struct box_layout_tensor *tensor;
    const uint64_t *kept;
    struct saved_box box;
    uint64_t slice;

    if (parse_key(key, name, &slice, err) < 0 ||
        find_box(json_object_get(tensors, name), slice, &box, err) < 0 ||
        box_layout_tensor(layout, name, (struct shape){box.ndim, box.whole}, &tensor, err) < 0)
        return -1;
    kept = box_layout_box(layout, tensor, box.offsets, box.lengths, err);
    if (!kept)
        return -1;
    if (json_array_size(copies) == 0)
        return refuse(err, "expected a list of the files that hold it");
    if (tensor->holder_count == 0 && !json_object_get(json_array_get(copies, 0), "rank_group") &&
        add_replicas(layout, tensor, json_object_get(tensors, name), err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(copies); i++)
        if (add_copy(layout, tensor, kept, json_array_get(copies, i), i == 0, err) < 0)
            return -1;
    return 0;
}

static int read_document(struct layout *layout, json_t *document, struct error *err)
{
    json_t *storage = json_object_get(document, "storage_data"), *copies;
    const json_t *tensors = json_object_get(document, TENSORS_KEY);
    const char *key;

    if (json_object_size(storage) == 0)
        return refuse(err, "storage_data must say which file holds each slice");
    json_object_foreach (storage, key, copies)
        if (add_slice(layout, tensors, key, copies, err) < 0)
            return error_wrap(err, "storage_data %.300s", key);
    return box_layout_finish(layout, err);
}

int mindformers_parse(struct bytes body, struct layout **out, struct error *err)
{
    static const char mark[] = "\"" TENSORS_KEY "\"";
    struct layout *layout = NULL;
    json_t *document = NULL;
    int rc = 0;

    /* Damage to a file that bears the mark is an error, or slices would pass for whole tensors. */
    if (body.size > 0 && memmem(body.data, body.size, mark, sizeof mark - 1))
        rc = json_parse(body, &document, err);
    if (json_object_get(document, TENSORS_KEY))
        rc = box_layout_new(LAYOUT_MINDFORMERS, &layout, err) < 0
                 ? -1
                 : read_document(layout, document, err);
    json_decref(document);
    return layout_finish(layout, rc, out);
}

size_t mindformers_file_count(const struct layout *layout)
{
    return layout->kind == LAYOUT_MINDFORMERS ? layout->boxes->file_count : 0;
}

const char *mindformers_file_name(const struct layout *layout, size_t index)
{
    return layout->boxes->files[index].name;
}

bool mindformers_storage_rank(const struct layout *layout, const char *path, uint32_t *rank)
{
    size_t index;

    if (layout->kind != LAYOUT_MINDFORMERS ||
        !table_get_text(&layout->boxes->by_file, text_base_name(path), &index))
        return false;
    *rank = layout->boxes->files[index].rank;
    return true;
}

/* As Python prints MindSpore's type. */
static const char *type_name(enum dtype dtype)
{
    if (dtype == DTYPE_F16 || dtype == DTYPE_BF16)
        return dtype == DTYPE_F16 ? "Float16" : "BFloat16";
    return dtype == DTYPE_F32 ? "Float32" : "Float64";
}

static json_t *rewrite_tensors(json_t *tensors, const struct tensor_changes *changes)
{
    json_t *changed = json_object(), *tensor = NULL;
    const char *name = NULL;

    json_object_foreach (tensors, name, tensor) {
        struct tensor_change change = tensor_changes_of(changes, name);
        json_t *properties = json_object_get(tensor, "properties");
        bool failed = change.cast && json_is_object(properties) &&
                      json_object_set_new(properties, "dtype", json_string(type_name(change.cast)));

        if (change.name)
            json_put(&changed, change.name, failed ? NULL : json_incref(tensor));
    }
    return changed;
}

/* The inverse of parse_key. MindFormers looks keys up by Python's own spelling of them. */
static int write_key(const char *name, uint64_t slice, struct buffer *out, struct error *err)
{
    char quote = strchr(name, '\'') && !strchr(name, '"') ? '"' : '\'';
    int rc = buffer_printf(out, err, "(%c", quote);

    for (; rc == 0 && *name; name++)
        rc = buffer_printf(out, err, "%s%c", *name == quote || *name == '\\' ? "\\" : "", *name);
    return rc < 0 ? -1 : buffer_printf(out, err, "%c, (%" PRIu64 ",))", quote, slice);
}

static int rewrite_storage(json_t *storage, const struct tensor_changes *changes, json_t **changed,
                           struct error *err)
{
    char name[LIMIT_TENSOR_NAME + 1];
    struct buffer new_key = {0};
    const char *key = NULL;
    json_t *copies = NULL;
    uint64_t slice = 0;
    int rc = 0;

    json_object_foreach (storage, key, copies) {
        rc = parse_key(key, name, &slice, err);
        const char *new_name = rc == 0 ? tensor_changes_of(changes, name).name : NULL;

        buffer_clear(&new_key);
        if (new_name)
            rc = write_key(new_name, slice, &new_key, err);
        if (rc < 0)
            break;
        if (new_name)
            json_put(changed, buffer_text(&new_key), json_incref(copies));
    }
    buffer_release(&new_key);
    return rc;
}

int mindformers_rewrite(struct bytes body, const struct tensor_changes *changes, json_t **out,
                        struct error *err)
{
    json_t *document = NULL;

    if (json_parse(body, &document, err) < 0)
        return -1;
    json_t *storage = json_object();

    if (rewrite_storage(json_object_get(document, "storage_data"), changes, &storage, err) < 0) {
        json_decref(storage);
        json_decref(document);
        return -1;
    }
    json_put(&document, "storage_data", storage);
    json_put(&document, TENSORS_KEY,
             rewrite_tensors(json_object_get(document, TENSORS_KEY), changes));
    return json_take(document, out, err);
}
