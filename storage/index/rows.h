/* What the index's modules share: fragments of SQL, and ways to run a statement and decode its
 * rows. */
#ifndef STORAGE_INDEX_ROWS_H
#define STORAGE_INDEX_ROWS_H

#include "storage/index/bases.h"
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
#define SELECT_VERSIONS "SELECT " VERSION_COLUMNS " FROM versions v"
#define SELECT_FILES "SELECT " FILE_COLUMNS " FROM files f"
#define SELECT_WHOLE_FILE                                                                          \
    SELECT_FILES " WHERE f.version = $1 AND f.path = $2 AND f.state = " SQL_WHOLE
/* The states of the versions that clients see. */
#define SQL_OPEN_OR_COMMITTED "(" SQL_OPEN ", " SQL_COMMITTED ")"

/* Whether a file of a version `o` that is not deleted refers to the blob. `more` is "" or a further
 * condition. CROSS JOIN keeps SQLite to the order written, in which the search ends at the first
 * such file. */
#define SQL_IS_LIVE(blob, more)                                                                    \
    "EXISTS (SELECT 1 FROM refs r CROSS JOIN files f CROSS JOIN versions o WHERE r.blob = " blob   \
    " AND f.seq = r.file AND o.seq = f.version AND f.state <> " SQL_DROPPED                        \
    " AND o.state <> " SQL_DELETED more ")"
/* clang-format off */
/* The same for the blob `b`, or for any that needs it as a base. */
#define SQL_B_IS_NEEDED(more)                                                                      \
    "(" SQL_IS_LIVE("b.seq", more)                                                                 \
    " OR EXISTS (SELECT 1 FROM blobs d WHERE " SQL_DEPENDS_ON("d", "b.seq")                        \
    " AND (" SQL_IS_LIVE("d.seq", more)                                                            \
    " OR EXISTS (SELECT 1 FROM blobs e WHERE " SQL_DEPENDS_ON("e", "d.seq")                        \
    " AND " SQL_IS_LIVE("e.seq", more) "))))"
/* The stored size of the blobs that these versions need and no other live one does: what deleting
 * them would free. `versions` is a parenthesised list or query of their keys. */
#define SQL_EXCLUSIVE_BYTES(versions)                                                              \
    "WITH RECURSIVE " SQL_NEEDED("SELECT r.blob FROM files f CROSS JOIN refs r"                    \
        " WHERE r.file = f.seq AND f.state <> " SQL_DROPPED " AND f.version IN " versions)         \
    " SELECT CAST(SUM(" SQL_STORED_SIZE("b") ") AS BIGINT) FROM needed n CROSS JOIN blobs b"       \
    " WHERE b.seq = n.seq AND NOT " SQL_B_IS_NEEDED(" AND o.seq NOT IN " versions)
/* clang-format on */

/* An array that a row callback fills. */
struct row_list {
    struct arena *arena;
    void *items;
    size_t count, capacity;
};

/* Room for one more item, or NULL. */
void *row_list_add(struct row_list *list, size_t item_size, struct error *err);

void rows_read_version(const struct db_row *row, struct version_row *out);

/* A double is stored as the integer that has its bits, so that both databases keep it exactly.
 * NaN is stored as NULL. */
struct db_value rows_real(double value);
double rows_read_real(const struct db_row *row, int column);

/* The first row of a statement that selects VERSION_COLUMNS; out->seq is 0 if there is none. */
int rows_query_version(struct db *db, const char *sql, const struct db_value *args,
                       struct version_row *out, struct error *err);
int rows_query_versions(struct db *db, const char *sql, const struct db_value *args,
                        struct arena *arena, struct version_row **rows, size_t *count,
                        struct error *err);
int rows_query_files(struct db *db, const char *sql, const struct db_value *args,
                     struct arena *arena, struct file_row **rows, size_t *count, struct error *err);
/* The first column of the last row, cut to fit `size` bytes; empty if there is no row. */
int rows_query_text(struct db *db, const char *sql, const struct db_value *args, char *out,
                    size_t size, struct error *err);
/* Appends the first column of the first row, and says whether there was one. */
int rows_query_bytes(struct db *db, const char *sql, const struct db_value *args,
                     struct buffer *out, bool *found, struct error *err);

/* Each of these is a whole transaction of one statement. `add` gets the list as its context. */
int rows_load_list(struct index *index, const char *sql, const struct db_value *args,
                   db_row_fn *add, struct row_list *list, struct error *err);
int rows_load_versions(struct index *index, const char *sql, const struct db_value *args,
                       struct arena *arena, struct version_row **rows, size_t *count,
                       struct error *err);
int rows_load_files(struct index *index, const char *sql, const struct db_value *args,
                    struct arena *arena, struct file_row **rows, size_t *count, struct error *err);
int rows_load_bytes(struct index *index, const char *sql, const struct db_value *args,
                    struct buffer *out, bool *found, struct error *err);
/* As db_query_int, with 0 for no row. */
int rows_load_int(struct index *index, const char *sql, const struct db_value *args, int64_t *out,
                  struct error *err);
/* Unless `mode` is lazy, the write is counted (see write_count.h). */
int rows_change(struct index *index, enum db_mode mode, const char *sql,
                const struct db_value *args, int64_t *changed, struct error *err);

#endif
