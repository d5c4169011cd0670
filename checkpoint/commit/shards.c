#include "checkpoint/commit/shards.h"

#include <string.h>

#include "base/name_sample.h"

enum { SAMPLE_TEXT_SIZE = ERROR_MESSAGE_SIZE / 2 };

static int list_lacking(const struct candidate_file *file, const struct file_record *record,
                        struct name_sample *out, struct error *err)
{
    const struct weight_index *map = &file->index->map;
    struct table present = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < record->piece_count; i++)
        rc = table_put_text(&present, record->pieces[i].tensor.name, i, err);
    for (size_t i = 0; rc == 0 && i < map->entry_count; i++) {
        if (map->entries[i].file == file->index_file &&
            !table_get_text(&present, map->entries[i].tensor, NULL))
            name_sample_add(out, map->entries[i].tensor);
    }
    table_release(&present);
    return rc;
}

static int report_lacking(const struct candidate_file *file, const struct file_record *record,
                          bool allow_missing, struct warnings *warnings, struct error *err)
{
    struct name_sample lacking = {0};
    char text[SAMPLE_TEXT_SIZE];

    if (list_lacking(file, record, &lacking, err) < 0)
        return -1;
    name_sample_text(&lacking, text, sizeof text);
    if (allow_missing)
        return warnings_add(warnings, err, "tensors_missing", "%s lacks %s, which %s puts there",
                            file->row->path, text, file->index->path);
    return error_set_code(err, CODE_MISSING_TENSORS,
                          "%s lacks %s, which %s puts there; upload the file that belongs to this "
                          "index, or say allow_missing=tensors",
                          file->row->path, text, file->index->path);
}

int shards_check(const struct candidate_file *file, const struct file_record *record,
                 bool allow_missing, struct arena *arena, struct model_source *source,
                 struct warnings *warnings, struct error *err)
{
    const struct shard_index *index = file->index;
    bool listed = file->index_file < index->map.file_count;
    struct name_sample stale = {0};
    char text[SAMPLE_TEXT_SIZE];
    size_t capacity = 0, found = 0;

    for (size_t i = 0; i < record->piece_count; i++) {
        const struct tensor *tensor = &record->pieces[i].tensor;
        const char *home = weight_index_file(&index->map, tensor->name);

        if (!home)
            continue;
        if (listed && strcmp(home, index->map.files[file->index_file]) == 0) {
            found++;
        } else {
            if (arena_reserve(arena, &source->skipped, &capacity, stale.count + 1,
                              sizeof *source->skipped, err) < 0)
                return -1;
            source->skipped[source->skipped_count++] = (uint32_t)i;
            name_sample_add(&stale, tensor->name);
        }
    }
    if (stale.count &&
        warnings_add(warnings, err, "stale_shard",
                     "%s also holds %s; the copies that %s names are used", source->path,
                     name_sample_text(&stale, text, sizeof text), index->path) < 0)
        return -1;
    if (listed && found < index->tensor_counts[file->index_file])
        return report_lacking(file, record, allow_missing, warnings, err);
    return 0;
}
