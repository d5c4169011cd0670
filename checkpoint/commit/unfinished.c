#include "checkpoint/commit/unfinished.h"

#include <inttypes.h>

#include "checkpoint/survey/paths.h"

static bool is_weights_of_a_rank(const char *path)
{
    struct error ignored;
    int64_t rank;

    return path_promises_weights(path) && path_rank(path, &rank, &ignored) == 0 &&
           rank != RANK_NONE;
}

int unfinished_check(const struct survey_input *in, const struct file_row *rows, size_t count,
                     bool allow_missing_ranks, struct warnings *warnings, struct error *err)
{
    for (const struct file_row *row = rows; row < rows + count; row++) {
        if (row->contested)
            return error_set_code(err, CODE_MIXED_ATTEMPTS,
                                  "other bytes were offered for %s, so two launches may be writing "
                                  "this version; give each its own attempt=ID, or DELETE the file "
                                  "or the version and upload again",
                                  row->path);
    }
    for (const struct file_row *row = rows; row < rows + count; row++) {
        if (row->state == FILE_ARRIVING)
            return error_set_code(err, CODE_UPLOAD_IN_PROGRESS,
                                  "%s is still arriving; commit again when its upload has ended",
                                  row->path);
        if (row->state != FILE_INTERRUPTED || input_find(in, row->path))
            continue;
        /* A rank that died while it uploaded is as absent as one that never began. */
        if (!is_weights_of_a_rank(row->path) ||
            (!allow_missing_ranks && input_admits(in, row->path)))
            return error_set_code(err, CODE_UPLOAD_INTERRUPTED,
                                  "the upload of %s was interrupted after %" PRIu64
                                  " bytes; continue it with curl -C, send it again, or DELETE the "
                                  "file",
                                  row->path, row->received);
        if (warnings_add(warnings, err, "upload_dropped",
                         "the upload of %s was interrupted, and the version goes without it",
                         row->path) < 0)
            return -1;
    }
    return 0;
}
