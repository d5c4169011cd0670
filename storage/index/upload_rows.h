/* Steps that the transactions of uploads.h share. */
#ifndef STORAGE_INDEX_UPLOAD_ROWS_H
#define STORAGE_INDEX_UPLOAD_ROWS_H

#include "storage/index/rows.h"
#include "storage/index/uploads.h"

/* ERROR_BAD_REQUEST if the name is a tag's. */
int upload_rows_check_name(struct db *db, const char *run, const char *name, struct error *err);
/* Notes that the version's files changed in `changes` ways. So its revision is never below the
 * number of its files. */
int upload_rows_revise(struct db *db, int64_t version, size_t changes, int64_t added_bytes,
                       struct error *err);
/* Refuses other bytes for a whole file, and marks it if its version is open. The refusal goes to
 * `verdict`, since the mark must be committed. */
int upload_rows_contest(struct db *db, const struct version_row *version,
                        const struct file_row *whole, struct error *verdict, struct error *err);
/* Fails with the reason why a committed version takes no new path. */
int upload_rows_refuse_committed(const struct version_row *version, const char *path,
                                 struct error *err);

#endif
