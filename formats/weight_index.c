#include "formats/weight_index.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"

static int add_entry(struct weight_index *index, struct table *by_file, const char *tensor,
                     const char *file, struct error *err)
{
    struct weight_index_entry entry = {arena_strdup(&index->arena, tensor, err), index->file_count};

    if (!entry.tensor)
        return -1;
    while (text_starts_with(file, "./"))
        file += 2;
    if (!table_get_text(by_file, file, &entry.file)) {
        const char *kept = arena_strdup(&index->arena, file, err);

        if (!kept || table_put_text(by_file, kept, entry.file, err) < 0)
            return -1;
        index->files[index->file_count++] = kept;
    }
    index->entries[index->entry_count++] = entry;
    return table_put_text(&index->by_tensor, entry.tensor, entry.file, err);
}

static int read_map(struct weight_index *index, struct table *by_file, json_t *map,
                    struct error *err)
{
    size_t count = json_object_size(map);
    const char *tensor;
    json_t *file;

    if (count == 0)
        return error_set(err, ERROR_BAD_FORMAT,
                         "expected a \"weight_map\" from tensor names to file names");
    index->files = arena_alloc(&index->arena, count, sizeof *index->files, err);
    index->entries = arena_alloc(&index->arena, count, sizeof *index->entries, err);
    if (!index->files || !index->entries)
        return -1;
    json_object_foreach (map, tensor, file) {
        if (json_string_length(file) == 0)
            return error_set(err, ERROR_BAD_FORMAT,
                             "expected a \"weight_map\" from tensor names to file names, but "
                             "'%.300s' has no file name",
                             tensor);
        if (add_entry(index, by_file, tensor, json_string_value(file), err) < 0)
            return -1;
    }
    return 0;
}

int weight_index_parse(struct bytes body, struct weight_index *out, struct error *err)
{
    struct weight_index index = {0};
    struct table by_file = {0};
    json_t *document, *map;
    int rc;

    if (json_parse(body, &document, err) < 0)
        return -1;
    /* MindSpore wrote the bare map before 2.6. */
    map = json_object_get(document, "weight_map");
    rc = read_map(&index, &by_file, json_is_object(map) ? map : document, err);
    table_release(&by_file);
    json_decref(document);
    if (rc == 0)
        *out = index;
    else
        weight_index_release(&index);
    return rc;
}

const char *weight_index_file(const struct weight_index *index, const char *tensor)
{
    size_t file;

    return table_get_text(&index->by_tensor, tensor, &file) ? index->files[file] : NULL;
}

void weight_index_release(struct weight_index *index)
{
    table_release(&index->by_tensor);
    arena_release(&index->arena);
    *index = (struct weight_index){0};
}
