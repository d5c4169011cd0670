#include "storage/index/audit.h"

#include <inttypes.h>

#include "base/checked.h"
#include "storage/index/blobs.h"
#include "storage/index/driver.h"
#include "storage/index/rows.h"

#define LIVE "v.state IN " SQL_OPEN_OR_COMMITTED

static int add_blob(const struct db_row *row, void *list, struct error *err)
{
    struct audit_blob *blob = row_list_add(list, sizeof *blob, err);
    struct blob_row whole;

    if (!blob)
        return -1;
    blobs_read_row(row, &whole);
    *blob = (struct audit_blob){whole.seq, whole.digest, whole.size};
    return 0;
}

static int load_blobs(struct index *index, const char *sql, const struct db_value *args,
                      struct arena *arena, struct audit_blobs *out, struct error *err)
{
    struct row_list list = {.arena = arena};

    if (rows_load_list(index, sql, args, add_blob, &list, err) < 0)
        return -1;
    *out = (struct audit_blobs){list.items, list.count};
    return 0;
}

int index_blobs_page(struct index *index, int64_t after, size_t limit, struct arena *arena,
                     struct audit_blobs *out, struct error *err)
{
    return load_blobs(
        index, "SELECT " BLOB_COLUMNS " FROM blobs b WHERE b.seq > $1 ORDER BY b.seq LIMIT $2",
        DB_ARGS(DB_INT(after), DB_INT(limit)), arena, out, err);
}

int index_blobs_of_run(struct index *index, const char *run, int64_t version, struct arena *arena,
                       struct audit_blobs *out, struct error *err)
{
    static const char SQL[] =
        "SELECT " BLOB_COLUMNS " FROM blobs b WHERE b.seq IN ("
        "SELECT r.blob FROM versions v CROSS JOIN files f CROSS JOIN refs r "
        "WHERE v.run = $1 AND v.seq BETWEEN $2 AND $3 AND " LIVE " AND f.version = v.seq "
        "AND f.state <> " SQL_DROPPED " AND r.file = f.seq) ORDER BY b.seq";

    return load_blobs(index, SQL,
                      DB_ARGS(DB_TEXT(run), DB_INT(version), DB_INT(version ? version : INT64_MAX)),
                      arena, out, err);
}

int index_blobs_of_file(struct index *index, int64_t file, struct arena *arena,
                        struct audit_blobs *out, struct error *err)
{
    return load_blobs(index,
                      "SELECT " BLOB_COLUMNS
                      " FROM refs r JOIN blobs b ON b.seq = r.blob WHERE r.file = $1",
                      DB_ARGS(DB_INT(file)), arena, out, err);
}

#define REACHED_BY_DAMAGE SQL_REACHED("SELECT seq FROM blobs WHERE damaged = 1")

int index_blobs_damaged(struct index *index, struct arena *arena, struct audit_blobs *out,
                        struct error *err)
{
    return load_blobs(index,
                      "WITH RECURSIVE " REACHED_BY_DAMAGE " SELECT " BLOB_COLUMNS
                      " FROM blobs b WHERE b.seq IN (SELECT seq FROM reached)",
                      NULL, arena, out, err);
}

static int add_user(const struct db_row *row, void *context, struct error *err)
{
    struct row_list *list = context;
    struct blob_user *user = row_list_add(list, sizeof *user, err);

    if (!user)
        return -1;
    *user = (struct blob_user){db_row_int(row, 0), db_row_int(row, 1),
                               arena_strdup(list->arena, db_row_text(row, 2), err)};
    return user->path ? 0 : -1;
}

int index_blob_users(struct index *index, int64_t blob, struct arena *arena,
                     struct blob_user **users, size_t *count, struct error *err)
{
    static const char SQL[] =
        "SELECT v.seq, f.seq, f.path FROM refs r CROSS JOIN files f CROSS JOIN versions v "
        "WHERE r.blob = $1 AND f.seq = r.file AND f.state <> " SQL_DROPPED
        " AND v.seq = f.version AND " LIVE;
    struct row_list list = {.arena = arena};

    if (rows_load_list(index, SQL, DB_ARGS(DB_INT(blob)), add_user, &list, err) < 0)
        return -1;
    *users = list.items;
    *count = list.count;
    return 0;
}

int index_versions_page(struct index *index, int64_t after, size_t limit, struct arena *arena,
                        struct version_row **rows, size_t *count, struct error *err)
{
    return rows_load_versions(
        index, SELECT_VERSIONS " WHERE v.seq > $1 AND " LIVE " ORDER BY v.seq LIMIT $2",
        DB_ARGS(DB_INT(after), DB_INT(limit)), arena, rows, count, err);
}

static int keep_census(const struct db_row *row, void *context, struct error *err)
{
    (void)err;
    *(struct census *)context =
        (struct census){(uint64_t)db_row_int(row, 0), (uint64_t)db_row_int(row, 1),
                        (uint64_t)db_row_int(row, 2), (uint64_t)db_row_int(row, 3)};
    return 0;
}

static int take_census(struct db *db, void *out, struct error *err)
{
    return db_query(db,
                    "SELECT CAST(SUM(v.bytes) AS BIGINT), "
                    "COUNT(CASE WHEN v.state = " SQL_COMMITTED " THEN 1 END), "
                    "COUNT(CASE WHEN v.state = " SQL_OPEN " THEN 1 END), "
                    "(SELECT COUNT(*) FROM blobs WHERE damaged = 1) FROM versions v WHERE " LIVE,
                    NULL, keep_census, out, err);
}

int index_census(struct index *index, struct census *out, struct error *err)
{
    return db_transact(index, DB_READ, take_census, out, err);
}

#define STORED_BYTES "(SELECT COALESCE(SUM(COALESCE(stored_size, size)), 0) FROM blobs)"
#define SAVED_BY(encoding)                                                                         \
    "(SELECT COALESCE(SUM(size - stored_size), 0) FROM blobs WHERE encoding = " #encoding ")"
#define SAVED_BY_PLANES SAVED_BY(1)
#define SAVED_BY_DIFFERENCES SAVED_BY(2)
#define SAVED_BY_CASTS SAVED_BY(3)

#define COUNT_WITHOUT(rows, partners)                                                              \
    "SELECT COUNT(*) FROM " rows " NOT EXISTS (SELECT 1 FROM " partners ")"

static const struct {
    const char *what, *sql;
} RULES[] = {
    {"references to a blob that is missing",
     COUNT_WITHOUT("refs r WHERE", "blobs b WHERE b.seq = r.blob")},
    {"references from a file that is missing",
     COUNT_WITHOUT("refs r WHERE", "files f WHERE f.seq = r.file")},
    {"blobs that nothing refers to",
     COUNT_WITHOUT("blobs b WHERE NOT " SQL_B_IS_BASE " AND", "refs r WHERE r.blob = b.seq")},
    {"blobs whose base is missing",
     COUNT_WITHOUT("blobs d WHERE d.base IS NOT NULL AND", "blobs b WHERE b.seq = d.base")},
    {"blobs whose second base is missing",
     COUNT_WITHOUT("blobs d WHERE d.second_base IS NOT NULL AND",
                   "blobs b WHERE b.seq = d.second_base")},
    {"bytes of a blob that is missing",
     COUNT_WITHOUT("blob_data d WHERE", "blobs b WHERE b.seq = d.blob")},
    {"blobs whose object is due for removal",
     "SELECT COUNT(*) FROM blobs b JOIN doomed_objects d ON d.storage_key = b.storage_key"},
    {"files of a version that is missing",
     COUNT_WITHOUT("files f WHERE", "versions v WHERE v.seq = f.version")},
    {"records of a file that is missing",
     COUNT_WITHOUT("file_records r WHERE", "files f WHERE f.seq = r.file")},
    {"committed versions that have no record",
     COUNT_WITHOUT("versions v WHERE v.state = " SQL_COMMITTED " AND",
                   "version_records r WHERE r.version = v.seq")},
    {"committed versions whose files do not add up to their size",
     "SELECT COUNT(*) FROM versions v WHERE v.state = " SQL_COMMITTED " AND v.bytes <> "
     "(SELECT COALESCE(SUM(f.bytes), 0) FROM files f WHERE f.version = v.seq "
     "AND f.state = " SQL_WHOLE ")"},
    {"tags on no committed version",
     COUNT_WITHOUT("tags t WHERE",
                   "versions v WHERE v.seq = t.version AND v.state = " SQL_COMMITTED)},
    {"totals that disagree with the blobs",
     "SELECT COUNT(*) FROM totals t WHERE t.blob_count <> (SELECT COUNT(*) FROM blobs) "
     "OR t.stored_bytes <> " STORED_BYTES " OR t.saved_by_planes <> " SAVED_BY_PLANES
     " OR t.saved_by_differences <> " SAVED_BY_DIFFERENCES
     " OR t.saved_by_casts <> " SAVED_BY_CASTS},
};

static int add_fault(struct row_list *list, const char *text, struct error *err)
{
    const char **fault = text ? row_list_add(list, sizeof *fault, err) : NULL;

    if (!fault)
        return -1;
    *fault = text;
    return 0;
}

static int add_structure_fault(const struct db_row *row, void *context, struct error *err)
{
    struct row_list *list = context;

    return add_fault(list, arena_strdup(list->arena, db_row_text(row, 0), err), err);
}

static int find_faults(struct db *db, void *context, struct error *err)
{
    struct row_list *list = context;

    list->count = 0;
    if (db->ops->check && db->ops->check(db, add_structure_fault, list, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(RULES); i++) {
        int64_t count = 0;

        if (db_query_int(db, RULES[i].sql, NULL, 0, &count, err) < 0)
            return -1;
        if (count > 0 &&
            add_fault(list, arena_format(list->arena, err, "%s: %" PRId64, RULES[i].what, count),
                      err) < 0)
            return -1;
    }
    return 0;
}

int index_find_faults(struct index *index, struct arena *arena, const char ***faults, size_t *count,
                      struct error *err)
{
    struct row_list list = {.arena = arena};

    if (db_transact(index, DB_READ, find_faults, &list, err) < 0)
        return -1;
    *faults = list.items;
    *count = list.count;
    return 0;
}

bool index_is_damaged(struct index *index)
{
    const struct db_driver *driver = index_driver(index);

    return driver->ops->is_damaged && driver->ops->is_damaged(driver);
}

static int rebuild(struct db *db, void *reindex, struct error *err)
{
    if (*(bool *)reindex && db->ops->reindex(db, err) < 0)
        return -1;
    if (db_run(db,
               "DELETE FROM doomed_objects WHERE storage_key IN (SELECT storage_key FROM blobs)",
               NULL, NULL, err) < 0)
        return -1;
    return db_run(db,
                  "UPDATE totals SET blob_count = (SELECT COUNT(*) FROM blobs), "
                  "stored_bytes = " STORED_BYTES ", saved_by_planes = " SAVED_BY_PLANES
                  ", saved_by_differences = " SAVED_BY_DIFFERENCES
                  ", saved_by_casts = " SAVED_BY_CASTS,
                  NULL, NULL, err);
}

static int note_fault(const struct db_row *row, void *found, struct error *err)
{
    (void)row;
    (void)err;
    *(bool *)found = true;
    return 0;
}

static int find_structure_fault(struct db *db, void *found, struct error *err)
{
    return db->ops->check ? db->ops->check(db, note_fault, found, err) : 0;
}

int index_inspect(struct index *index, struct error *err)
{
    return db_transact(index, DB_READ, find_structure_fault, &(bool){false}, err);
}

/* New trees take as much space as the old ones, so sound ones are left: the disk may be full. */
int index_rebuild(struct index *index, struct error *err)
{
    bool faulty = false;

    if (db_transact(index, DB_READ, find_structure_fault, &faulty, err) < 0 &&
        err->kind != ERROR_DAMAGED)
        return -1;
    return db_transact(index, DB_WRITE_FREE, rebuild, &faulty, err);
}

int index_rewrite_pages(struct index *index, bool accept, uint64_t *corrected,
                        uint64_t *uncorrectable, struct error *err)
{
    struct db_driver *driver = index_driver(index);

    *corrected = *uncorrectable = 0;
    return driver->ops->rewrite
               ? driver->ops->rewrite(driver, accept, corrected, uncorrectable, err)
               : 0;
}
