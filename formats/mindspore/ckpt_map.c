#include "formats/mindspore/ckpt_map.h"

#include <inttypes.h>

#include "base/tensor.h"
#include "formats/input.h"

enum { MAP_KEYS, MAP_VALUES, MAP_STATUSES };
enum { STATUS_UNCHANGED = 0, STATUS_ERASED = 2 };

static int malformed(const struct ckpt_head *head, const char *cause, struct error *err)
{
    return error_set(err, ERROR_BAD_FORMAT, "hash table '%s' %s; save it again", head->tag, cause);
}

/* Adds the record's rows to the table's. MindSpore 2.0 wrote a record of the keys and one of keys
 * and values before the whole one, so only a record that reaches its statuses counts. */
static int add_rows(struct ckpt_map *map, const struct ckpt_head *head, struct error *err)
{
    size_t row_dims_size = (map->values.ndim - 1) * sizeof *map->dims;
    uint64_t count;

    if (map->dtype == DTYPE_NONE) {
        map->dtype = map->values.dtype;
        map->ndim = map->values.ndim;
        memcpy(map->dims + 1, map->values.dims + 1, row_dims_size);
    }
    if (map->dtype != map->values.dtype || map->ndim != map->values.ndim ||
        memcmp(map->dims + 1, map->values.dims + 1, row_dims_size) != 0)
        return malformed(head, "has records whose values differ in type or width", err);
    if (head->dims[0] != map->key_count || map->values.dims[0] > map->key_count)
        return malformed(head, "has counts of keys, values and statuses that do not agree", err);
    if (!checked_add(map->dims[0], map->values.dims[0], &map->dims[0]) ||
        !shape_elements((struct shape){map->ndim, map->dims}, &count))
        return malformed(head, "declares more values than a file can hold", err);
    map->lacks_values = map->lacks_values || map->values.dims[0] < map->key_count;
    return 0;
}

int ckpt_map_head(struct ckpt_map *map, const struct ckpt_head *head, struct error *err)
{
    /* The names are numpy's, or in MindSpore 2.0 the same with capitals. */
    enum dtype dtype = dtype_from_alias(head->type);
    struct shape shape = {head->ndim, head->dims};
    char text[SHAPE_TEXT_SIZE];
    uint64_t size;

    if (head->position > MAP_STATUSES || head->ndim == 0)
        return malformed(head, "is not made of keys, values and statuses", err);
    if (dtype_bits(dtype) < 8 || dtype_bits(dtype) > 64)
        return error_set(err, ERROR_BAD_FORMAT, "hash table '%s' has the unknown type '%s'",
                         head->tag, head->type);
    if (!shape_bytes(shape, dtype, &size) || size != head->content_size)
        return error_set(err, ERROR_BAD_FORMAT,
                         "hash table '%s' has %" PRIu64 " bytes for a part of type %s and shape "
                         "%s; save it again",
                         head->tag, head->content_size, head->type, shape_text(shape, text));
    map->in_statuses = head->position == MAP_STATUSES;
    map->status_size = dtype_bits(dtype) / 8;
    if (head->position == MAP_KEYS)
        map->key_count = head->dims[0];
    if (head->position == MAP_VALUES) {
        map->values.dtype = dtype;
        map->values.ndim = head->ndim;
        memcpy(map->values.dims, head->dims, sizeof head->dims);
    }
    return map->in_statuses ? add_rows(map, head, err) : 0;
}

void ckpt_map_content(struct ckpt_map *map, struct bytes content)
{
    for (size_t i = 0; map->in_statuses && i < content.size; i++) {
        map->status |= (uint64_t)content.data[i] << 8 * map->status_filled;
        if (++map->status_filled < map->status_size)
            continue;
        map->has_unchanged = map->has_unchanged || map->status == STATUS_UNCHANGED;
        map->has_erased = map->has_erased || map->status == STATUS_ERASED;
        map->status = map->status_filled = 0;
    }
}

/* Nothing marks an incremental save. It leaves out the unchanged entries, so one that lists none
 * may be incremental, and is taken to be: the mistake in that direction only keeps more. */
bool ckpt_map_is_incremental(const struct ckpt_map *map)
{
    return map->lacks_values || map->has_erased || !map->has_unchanged;
}
