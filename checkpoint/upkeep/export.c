#include "checkpoint/upkeep/export.h"

#include "base/budget.h"
#include "base/checked.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/names.h"
#include "checkpoint/record/file_reader.h"
#include "storage/export_file.h"
#include "storage/index/files.h"

enum { CHUNK_SIZE = 1 << 20 };

struct export
{
    struct store *store;
    const char *folder;
    FILE *report;
    uint8_t *chunk;
};

static int export_file(const struct export *export, const struct file_row *file, struct error *err)
{
    struct file_record *record = NULL;
    struct export_file *output = NULL;
    struct file_reader reader;
    int rc = -1;

    file_reader_init(&reader, export->store, (struct bytes){0});
    if (file_record_load(export->store->index, file->seq, &record, err) < 0 ||
        export_file_open(export->folder, file->path, &output, err) < 0)
        goto out;
    for (uint64_t offset = 0; offset < record->bytes; offset += CHUNK_SIZE) {
        size_t size = min_u64(CHUNK_SIZE, record->bytes - offset);

        if (file_reader_original(&reader, record, offset, export->chunk, size, err) < 0 ||
            export_file_write(output, export->chunk, size, err) < 0)
            goto out;
    }
    rc = export_file_finish(output, err);
out:
    export_file_close(output);
    file_reader_release(&reader);
    file_record_free(record);
    return rc;
}

static int export_files(const struct export *export, const struct file_row *files, size_t count,
                        struct error *err)
{
    size_t left_out = 0;

    for (size_t i = 0; i < count; i++) {
        if (files[i].state != FILE_WHOLE) {
            fprintf(export->report, "left out %s: its upload never finished\n", files[i].path);
        } else if (export_file(export, &files[i], err) == 0) {
            fprintf(export->report, "%s\n", files[i].path);
        } else if (err->kind == ERROR_DAMAGED || err->kind == ERROR_IO) {
            /* Such as a name that this file system cannot hold. The other files may be fine. */
            fprintf(export->report, "left out %s: %s\n", files[i].path, err->message);
            left_out++;
        } else {
            return -1;
        }
    }
    if (left_out > 0)
        return error_set(err, ERROR_IO, "%zu of %zu files were left out", left_out, count);
    return 0;
}

int export_run(struct store *store, const char *name, const char *folder, FILE *report,
               struct error *err)
{
    struct export export = {.store = store, .folder = folder, .report = report};
    char run[LIMIT_NAME + 1], reference[LIMIT_NAME + 1];
    struct version *version = NULL;
    struct arena arena = {0};
    struct file_row *files = NULL;
    size_t count = 0;
    int rc = -1;

    if (names_parse_run_version(name, run, reference, err) < 0 ||
        version_open(store, run, reference, NULL, &version, err) < 0 ||
        index_files_list(store->index, version->row.seq, &arena, &files, &count, err) < 0)
        goto out;
    if (version->row.state != VERSION_COMMITTED)
        fprintf(report, "%s was never committed, so it may be incomplete\n", name);
    export.chunk = budget_take(store->budget, CHUNK_SIZE, 0, err);
    if (export.chunk)
        rc = export_files(&export, files, count, err);
out:
    budget_return(store->budget, export.chunk, CHUNK_SIZE);
    arena_release(&arena);
    version_close(version);
    return rc;
}
