#include "storage/index/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "storage/index/rows.h"

int index_files_list(struct index *index, int64_t version, struct arena *arena,
                     struct file_row **rows, size_t *count, struct error *err)
{
    return rows_load_files(index,
                           SELECT_FILES " WHERE f.version = $1 AND f.state <> " SQL_DROPPED
                                        " ORDER BY f.path, f.seq",
                           DB_ARGS(DB_INT(version)), arena, rows, count, err);
}

int index_file_find(struct index *index, int64_t version, const char *path, struct arena *arena,
                    struct file_row *out, struct error *err)
{
    struct file_row *rows;
    size_t count;

    if (rows_load_files(index, SELECT_WHOLE_FILE, DB_ARGS(DB_INT(version), DB_TEXT(path)), arena,
                        &rows, &count, err) < 0)
        return -1;
    if (count == 0)
        return error_set(err, ERROR_NOT_FOUND,
                         "this version has no file '%s'; its manifest lists the files", path);
    *out = rows[0];
    return 0;
}

static int compare_with_path(const void *path, const void *row)
{
    return strcmp(path, ((const struct file_row *)row)->path);
}

const struct file_row *file_rows_find(const struct file_row *rows, size_t count, const char *path)
{
    return count ? bsearch(path, rows, count, sizeof *rows, compare_with_path) : NULL;
}

uint64_t file_resume_point(uint64_t stored)
{
    enum { OVERLAP_SHARE = 8, OVERLAP_MAX = 256 << 20 };

    return stored - min_u64((stored + OVERLAP_SHARE - 1) / OVERLAP_SHARE, OVERLAP_MAX);
}

int index_file_record(struct index *index, int64_t file, struct buffer *out, struct error *err)
{
    bool found;

    if (rows_load_bytes(index, "SELECT record FROM file_records WHERE file = $1",
                        DB_ARGS(DB_INT(file)), out, &found, err) < 0)
        return -1;
    return found ? 0 : error_set(err, ERROR_NOT_FOUND, "file %" PRId64 " has no record", file);
}
