#include "checkpoint/survey/stored_input.h"

#include "checkpoint/record/file_reader.h"
#include "formats/pytorch/parallelism.h"
#include "layouts/pytorch/dcp.h"

static int read_file(void *store, const struct file_row *file, struct buffer *out,
                     struct error *err)
{
    return file_read_whole(store, file->seq, LIMIT_DOCUMENT, out, err);
}

static int list_names(const struct file_record *record, struct arena *arena,
                      struct weights_summary *out, struct error *err)
{
    if (!(out->names = arena_alloc(arena, record->piece_count, sizeof *out->names, err)))
        return -1;
    for (size_t i = 0; i < record->piece_count; i++) {
        const struct tensor *tensor = &record->pieces[i].tensor;

        if (!tensor_is_value(tensor) &&
            !(out->names[out->count++] = arena_strdup(arena, tensor->name, err)))
            return -1;
    }
    return 0;
}

static int read_is_share(struct store *store, const struct file_record *record, bool *out,
                         struct error *err)
{
    struct buffer body = {0};
    struct arena arena = {0};
    struct pickle pickle;
    int rc = file_read_pickle(store, record, &body, err);

    if (rc == 0 &&
        (rc = pickle_read((struct bytes){body.data, body.size}, &arena, &pickle, err)) == 0)
        *out = parallelism_stated(pickle.root) != NULL;
    arena_release(&arena);
    buffer_release(&body);
    return rc;
}

static int summarize(void *store, const struct file_row *file, struct arena *arena,
                     struct weights_summary *out, struct error *err)
{
    struct file_record *record;
    int rc;

    if (file_record_load(((struct store *)store)->index, file->seq, &record, err) < 0)
        return error_wrap(err, "%s", file->path);
    *out = (struct weights_summary){
        .has_offsets = file_record_metadata(record, DCP_METADATA_KEY) != NULL,
    };
    rc = list_names(record, arena, out, err);
    if (rc == 0 && record->kind == FILE_KIND_TORCH)
        rc = read_is_share(store, record, &out->is_share, err);
    file_record_free(record);
    return rc;
}

struct survey_input stored_input(struct store *store, const struct file_row *files, size_t count)
{
    return (struct survey_input){
        .files = files,
        .file_count = count,
        .read = read_file,
        .summarize = summarize,
        .context = store,
    };
}
