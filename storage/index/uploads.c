/* The transactions of uploads.h that follow an upload's beginning, and the removal of a file. */
#include "storage/index/uploads.h"

#include <string.h>

#include "base/clock.h"
#include "storage/index/lookup.h"
#include "storage/index/upload_rows.h"

static struct db_value rank_value(int64_t rank)
{
    return rank == RANK_NONE ? DB_NULL : DB_INT(rank);
}

static int refuse_ended(struct error *err)
{
    return error_set_code(err, CODE_UPLOAD_ENDED,
                          "the upload was ended by a newer request for its path, or its version "
                          "was committed, deleted or expired meanwhile; look at the version, and "
                          "send it again if it is still wanted");
}

static int require_arriving(struct db *db, int64_t file, struct error *err)
{
    int64_t found;

    if (db_query_int(db,
                     "SELECT f.seq FROM files f JOIN versions v ON v.seq = f.version"
                     " WHERE f.seq = $1 AND f.state = " SQL_ARRIVING
                     " AND v.state < " SQL_COMMITTED,
                     DB_ARGS(DB_INT(file)), 0, &found, err) < 0)
        return -1;
    return found ? 0 : refuse_ended(err);
}

static int put_record(struct db *db, int64_t file, struct bytes record, struct error *err)
{
    return db_run(db,
                  "INSERT INTO file_records (file, record) VALUES ($1, $2)"
                  " ON CONFLICT (file) DO UPDATE SET record = excluded.record",
                  DB_ARGS(DB_INT(file), DB_BLOB(record.data, record.size)), NULL, err);
}

static int drop_file(struct db *db, int64_t file, struct error *err)
{
    return db_run(db, "UPDATE files SET state = " SQL_DROPPED " WHERE seq = $1",
                  DB_ARGS(DB_INT(file)), NULL, err);
}

struct saving {
    const struct upload_rows *rows;
    uint64_t received;
    struct bytes record;
};

static int save_start(struct db *db, void *context, struct error *err)
{
    const struct saving *save = context;
    int64_t file = save->rows->file;

    if (require_arriving(db, file, err) < 0 || put_record(db, file, save->record, err) < 0)
        return -1;
    return db_run(db, "UPDATE files SET received = $2, updated_at = $3 WHERE seq = $1",
                  DB_ARGS(DB_INT(file), DB_INT(save->received), DB_INT(clock_now_ms())), NULL, err);
}

int index_upload_save(struct index *index, const struct upload_rows *rows, uint64_t received,
                      struct bytes record, struct error *err)
{
    struct saving save = {rows, received, record};

    return db_transact(index, DB_WRITE, save_start, &save, err);
}

struct finishing {
    const struct upload_rows *rows;
    const struct upload_entry *entry;
    struct arena arena;
    bool created;
    struct error verdict;
};

/* `old` is the equal file whose place it takes; its seq is 0 if there is none. */
static int make_whole(struct db *db, const struct finishing *finish, const struct file_row *old,
                      struct error *err)
{
    const struct upload_entry *entry = finish->entry;
    int64_t file = finish->rows->file;

    if ((old->seq && drop_file(db, old->seq, err) < 0) ||
        put_record(db, file, entry->record, err) < 0 ||
        db_run(db,
               "UPDATE files SET state = " SQL_WHOLE ", bytes = $2, received = $2, format = $3,"
               " rank = $4, digest = $5, contested = $6, updated_at = $7 WHERE seq = $1",
               DB_ARGS(DB_INT(file), DB_INT(entry->bytes), DB_TEXT(entry->format),
                       rank_value(entry->rank), DB_BLOB(&entry->digest, DIGEST_SIZE),
                       DB_INT(old->contested), DB_INT(clock_now_ms())),
               NULL, err) < 0)
        return -1;
    return upload_rows_revise(db, finish->rows->version, 1, old->seq ? 0 : (int64_t)entry->bytes,
                              err);
}

/* The same bytes may come again with their key, or with another rank. */
static bool says_more(const struct upload_entry *entry, const struct file_row *old)
{
    return !entry->unverified &&
           (entry->rank != old->rank || strcmp(entry->format, old->format) != 0);
}

static int finish_file(struct db *db, void *context, struct error *err)
{
    struct finishing *finish = context;
    const struct upload_rows *rows = finish->rows;
    const struct upload_entry *entry = finish->entry;
    struct version_row version;
    struct file_row old;

    finish->verdict.kind = ERROR_NONE;
    if (lookup_version(db, rows->version, &version, err) < 0 ||
        lookup_whole_file(db, rows->version, entry->path, &finish->arena, &old, err) < 0)
        return -1;
    if (!version.seq || version.state == VERSION_DELETED)
        return refuse_ended(err);
    if (version.state == VERSION_COMMITTED && !old.seq)
        return upload_rows_refuse_committed(&version, entry->path, err);
    /* A transaction that runs again after a lost connection may find its own work done. */
    finish->created = !old.seq || old.seq == rows->file;
    if (old.seq == rows->file)
        return 0;
    if (old.seq && !digest_equal(&old.digest, &entry->digest)) {
        if (upload_rows_contest(db, &version, &old, &finish->verdict, err) < 0)
            return -1;
    } else if (version.state == VERSION_OPEN && (!old.seq || says_more(entry, &old))) {
        return require_arriving(db, rows->file, err) < 0 ? -1 : make_whole(db, finish, &old, err);
    }
    return drop_file(db, rows->file, err);
}

int index_upload_finish(struct index *index, const struct upload_rows *rows,
                        const struct upload_entry *entry, bool *created, struct error *err)
{
    struct finishing finish = {.rows = rows, .entry = entry};
    int rc = db_transact(index, DB_WRITE, finish_file, &finish, err);

    arena_release(&finish.arena);
    if (rc < 0)
        return -1;
    if (finish.verdict.kind != ERROR_NONE) {
        *err = finish.verdict;
        return -1;
    }
    *created = finish.created;
    return 0;
}

struct adding {
    const struct upload_rows *rows;
    const struct upload_entry *entries;
    size_t count;
    bool last;
};

static int add_entry(struct db *db, const struct upload_rows *rows,
                     const struct upload_entry *entry, struct error *err)
{
    int64_t file;

    if (db_query_int(db,
                     "INSERT INTO files (version, path, state, bytes, received, format, rank,"
                     " digest, owner, updated_at) VALUES ($1, $2, " SQL_WHOLE ", $3, $3, $4, $5,"
                     " $6, (SELECT owner FROM files WHERE seq = $7), $8) RETURNING seq",
                     DB_ARGS(DB_INT(rows->staged), DB_TEXT(entry->path), DB_INT(entry->bytes),
                             DB_TEXT(entry->format), rank_value(entry->rank),
                             DB_BLOB(&entry->digest, DIGEST_SIZE), DB_INT(rows->file),
                             DB_INT(clock_now_ms())),
                     0, &file, err) < 0 ||
        put_record(db, file, entry->record, err) < 0)
        return -1;
    for (size_t i = 0; i < entry->blob_count; i++) {
        int64_t blob;

        if (db_query_int(db, "SELECT seq FROM blobs WHERE digest = $1",
                         DB_ARGS(DB_BLOB(&entry->blobs[i], DIGEST_SIZE)), 0, &blob, err) < 0)
            return -1;
        if (!blob)
            return error_set(err, ERROR_UNAVAILABLE,
                             "the index lost a blob of '%.300s' during the upload; send it again",
                             entry->path);
        if (db_run(db, "INSERT INTO refs (file, blob) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                   DB_ARGS(DB_INT(file), DB_INT(blob)), NULL, err) < 0)
            return -1;
    }
    return 0;
}

static int add_entries(struct db *db, void *context, struct error *err)
{
    const struct adding *add = context;
    uint64_t bytes = 0;

    if (require_arriving(db, add->rows->file, err) < 0)
        return -1;
    for (size_t i = 0; i < add->count; i++) {
        if (add_entry(db, add->rows, &add->entries[i], err) < 0)
            return -1;
        bytes += add->entries[i].bytes;
    }
    if (add->last && drop_file(db, add->rows->file, err) < 0)
        return -1;
    return upload_rows_revise(db, add->rows->staged, add->count, (int64_t)bytes, err);
}

int index_upload_add(struct index *index, const struct upload_rows *rows,
                     const struct upload_entry *entries, size_t count, bool last, struct error *err)
{
    struct adding add = {rows, entries, count, last};

    return db_transact(index, DB_WRITE_LAZY, add_entries, &add, err);
}

struct abandoning {
    const struct upload_rows *rows;
    bool keep;
};

static int abandon_rows(struct db *db, void *context, struct error *err)
{
    const struct abandoning *abandon = context;
    const struct upload_rows *rows = abandon->rows;

    if (db_run(db,
               "UPDATE files SET state = CASE WHEN received > 0 AND CAST($2 AS BIGINT) = 1"
               " THEN " SQL_INTERRUPTED " ELSE " SQL_DROPPED " END"
               " WHERE seq = $1 AND state = " SQL_ARRIVING,
               DB_ARGS(DB_INT(rows->file), DB_INT(abandon->keep)), NULL, err) < 0)
        return -1;
    if (rows->staged)
        return db_run(db,
                      "UPDATE versions SET state = " SQL_DELETED
                      " WHERE seq = $1 AND state = " SQL_STAGED,
                      DB_ARGS(DB_INT(rows->staged)), NULL, err);
    return db_run(db,
                  "UPDATE versions SET state = " SQL_DELETED " WHERE seq = $1"
                  " AND state = " SQL_OPEN " AND revision = 0 AND NOT EXISTS"
                  " (SELECT 1 FROM files WHERE version = $1 AND state <> " SQL_DROPPED ")",
                  DB_ARGS(DB_INT(rows->version)), NULL, err);
}

int index_upload_abandon(struct index *index, const struct upload_rows *rows, bool keep,
                         struct error *err)
{
    struct abandoning abandon = {rows, keep};

    return db_transact(index, DB_WRITE_FREE, abandon_rows, &abandon, err);
}

struct file_removal {
    const char *run, *name, *attempt, *path;
    struct arena arena;
};

static int find_removal_version(struct db *db, struct file_removal *removal,
                                struct version_row *out, struct error *err)
{
    const char *run = removal->run, *name = removal->name, *attempt = removal->attempt;
    struct version_row *rows;
    size_t count = 0;

    if (lookup_open(db, run, name, attempt ? attempt : "", out, err) < 0)
        return -1;
    if (out->seq)
        return 0;
    if (!attempt &&
        rows_query_versions(
            db,
            SELECT_VERSIONS " WHERE v.run = $1 AND v.name = $2 AND v.state = " SQL_OPEN " LIMIT 2",
            DB_ARGS(DB_TEXT(run), DB_TEXT(name)), &removal->arena, &rows, &count, err) < 0)
        return -1;
    if (count > 1)
        return error_set_code(err, CODE_ATTEMPT_REQUIRED,
                              "%s/%s has several open attempts, such as '%s' and '%s'; name one "
                              "with attempt=",
                              run, name, rows[0].attempt, rows[1].attempt);
    if (count == 1) {
        *out = rows[0];
        return 0;
    }
    if (lookup_committed(db, run, name, out, err) < 0)
        return -1;
    if (out->seq && (!attempt || strcmp(attempt, out->attempt) == 0))
        return upload_rows_refuse_committed(out, removal->path, err);
    return error_set(err, ERROR_NOT_FOUND, "run '%s' has no open version '%s'%s%s", run, name,
                     attempt ? " of attempt " : "", attempt ? attempt : "");
}

static int remove_path(struct db *db, void *context, struct error *err)
{
    struct file_removal *removal = context;
    struct version_row version;
    struct file_row whole;
    int64_t dropped;

    if (upload_rows_check_name(db, removal->run, removal->name, err) < 0 ||
        find_removal_version(db, removal, &version, err) < 0 ||
        lookup_whole_file(db, version.seq, removal->path, &removal->arena, &whole, err) < 0 ||
        db_run(db,
               "UPDATE files SET state = " SQL_DROPPED
               " WHERE version = $1 AND path = $2 AND state <> " SQL_DROPPED,
               DB_ARGS(DB_INT(version.seq), DB_TEXT(removal->path)), &dropped, err) < 0)
        return -1;
    if (dropped == 0)
        return error_set(err, ERROR_NOT_FOUND, "%s/%s has no file '%.300s'", removal->run,
                         removal->name, removal->path);
    return upload_rows_revise(db, version.seq, 1, -whole.bytes, err);
}

int index_upload_remove(struct index *index, const char *run, const char *name, const char *attempt,
                        const char *path, struct error *err)
{
    struct file_removal removal = {.run = run, .name = name, .attempt = attempt, .path = path};
    int rc = db_transact(index, DB_WRITE_FREE, remove_path, &removal, err);

    arena_release(&removal.arena);
    return rc;
}
