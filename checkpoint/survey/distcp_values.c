#include "checkpoint/survey/distcp_values.h"

#include <string.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/mem.h"
#include "checkpoint/record/file_reader.h"
#include "checkpoint/survey/paths.h"

int distcp_load_metadata(struct store *store, const struct file_row *file, struct arena *arena,
                         struct distcp_metadata *out, struct error *err)
{
    struct buffer body = {0};
    int rc = file_read_whole(store, file->seq, LIMIT_PICKLE, &body, err);

    if (rc == 0)
        rc = distcp_metadata_read((struct bytes){body.data, body.size}, arena, out, err);
    buffer_release(&body);
    return rc < 0 ? error_wrap(err, "%s", file->path) : 0;
}

static int load_span(struct store *store, const struct file_row *file, struct distcp_span span,
                     struct arena *arena, struct pickle *out, struct error *err)
{
    size_t size = min_u64(span.size, LIMIT_DOCUMENT);
    uint8_t *bytes = mem_alloc(size, 1, err);
    struct file_record *record = NULL;
    struct file_reader reader;
    int rc = -1;

    file_reader_init(&reader, store, (struct bytes){0});
    if (bytes && file_record_load(store->index, file->seq, &record, err) == 0 &&
        file_reader_original(&reader, record, span.offset, bytes, size, err) == 0)
        rc = distcp_value_read((struct bytes){bytes, size}, arena, out, err);
    file_reader_release(&reader);
    file_record_free(record);
    mem_free(bytes);
    return rc;
}

int distcp_load_value(struct store *store, const struct file_row *files, size_t file_count,
                      const char *path, const char *name, struct arena *arena,
                      const struct pickle_value **out, struct error *err)
{
    const struct survey_input in = {.files = files, .file_count = file_count};
    const struct file_row *file = input_find_in(&in, path, path_folder_size(path), DISTCP_METADATA);
    struct distcp_metadata metadata = {0};
    struct pickle pickle = {0};

    if (file && distcp_load_metadata(store, file, arena, &metadata, err) < 0)
        return -1;
    for (size_t i = 0; i < metadata.item_count; i++) {
        struct distcp_span span = metadata.items[i].span;

        if (metadata.items[i].is_tensor || strcmp(metadata.items[i].name, name) != 0)
            continue;
        file = input_find_in(&in, path, path_folder_size(path), metadata.files[span.file].path);
        if (!file || span.offset + span.size > (uint64_t)file->bytes)
            return error_set(err, ERROR_BAD_FORMAT, "the value '%s' lies in no file", name);
        if (load_span(store, file, span, arena, &pickle, err) < 0)
            return error_wrap(err, "the value '%s' in %s", name, file->path);
    }
    *out = pickle.root;
    return 0;
}
