/* Row decoding that the index's modules share, for use inside a transaction. */
#ifndef STORAGE_INDEX_ROWS_H
#define STORAGE_INDEX_ROWS_H

#include "storage/index/db.h"
#include "storage/index/files.h"
#include "storage/index/versions.h"

/* Statements select these first, from `versions v` or `files f`. */
#define VERSION_COLUMNS                                                                            \
    "v.seq, v.run, v.name, v.attempt, v.id, v.state, v.revision, v.bytes, v.tensor_count, "        \
    "v.commit_order, v.created_at, v.updated_at, v.committed_at, v.untagged_at, v.incremental"
#define FILE_COLUMNS                                                                               \
    "f.seq, f.path, f.format, f.owner, f.state, f.bytes, f.received, f.rank, f.digest, "           \
    "f.contested, f.updated_at"

enum { VERSION_COLUMN_COUNT = 15 };

void rows_read_version(const struct db_row *row, struct version_row *out);

/* The first row of a statement that selects VERSION_COLUMNS; out->seq is 0 if there is none. */
int rows_query_version(struct db *db, const char *sql, const struct db_value *args,
                       struct version_row *out, struct error *err);
int rows_query_versions(struct db *db, const char *sql, const struct db_value *args,
                        struct arena *arena, struct version_row **rows, size_t *count,
                        struct error *err);
int rows_query_files(struct db *db, const char *sql, const struct db_value *args,
                     struct arena *arena, struct file_row **rows, size_t *count, struct error *err);
/* Appends the first column of the first row, and says whether there was one. */
int rows_query_bytes(struct db *db, const char *sql, const struct db_value *args,
                     struct buffer *out, bool *found, struct error *err);

/* As index_version_find. */
int rows_find_version(struct db *db, const char *run, const char *reference, const char *attempt,
                      struct version_row *out, enum version_via *via, struct error *err);

#endif
