/* The transactions of uploads.h that begin an upload and insert its rows. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "storage/index/lookup.h"
#include "storage/index/upload_rows.h"

struct beginning {
    const struct upload_target *target;
    struct buffer *start_record;
    struct arena arena;
    struct version_row version; /* Its seq is 0 while the attempt does not exist. */
    struct file_row whole;      /* Its seq is 0 unless the path is whole already. */
    int64_t source;             /* The row that is being continued. */
    uint64_t stored;
    struct upload_rows rows;
    struct error verdict;
};

static int insert_version(struct db *db, const struct upload_target *target,
                          enum version_state state, int64_t *out, struct error *err)
{
    return db_query_int(db,
                        "INSERT INTO versions (run, name, attempt, state, created_at, updated_at)"
                        " VALUES ($1, $2, $3, $4, $5, $5) RETURNING seq",
                        DB_ARGS(DB_TEXT(target->run), DB_TEXT(target->name),
                                DB_TEXT(target->attempt), DB_INT(state), DB_INT(clock_now_ms())),
                        0, out, err);
}

static int insert_file(struct db *db, int64_t version, const char *path, int64_t bytes,
                       const char *owner, int64_t *out, struct error *err)
{
    return db_query_int(db,
                        "INSERT INTO files (version, path, state, bytes, owner, updated_at)"
                        " VALUES ($1, $2, " SQL_ARRIVING ", $3, $4, $5) RETURNING seq",
                        DB_ARGS(DB_INT(version), DB_TEXT(path), DB_INT(bytes), DB_TEXT(owner),
                                DB_INT(clock_now_ms())),
                        0, out, err);
}

/* Finds the row that the upload is for. If the name is committed, that is the committed row, unless
 * the request names an attempt, which then starts anew. */
static int find_version(struct db *db, const struct upload_target *target, struct version_row *out,
                        struct error *err)
{
    if (lookup_open(db, target->run, target->name, target->attempt, out, err) < 0)
        return -1;
    if (out->seq)
        return 0;
    if (lookup_committed(db, target->run, target->name, out, err) < 0)
        return -1;
    if (*target->attempt && strcmp(target->attempt, out->attempt) != 0)
        *out = (struct version_row){0};
    return 0;
}

static int check_file_count(struct db *db, const struct version_row *version, const char *path,
                            struct error *err)
{
    int64_t count = 0;

    if (version->revision >= LIMIT_FILES &&
        db_query_int(db, "SELECT COUNT(*) FROM files WHERE version = $1 AND state = " SQL_WHOLE,
                     DB_ARGS(DB_INT(version->seq)), 0, &count, err) < 0)
        return -1;
    if (count >= LIMIT_FILES)
        return error_set(err, ERROR_TOO_LARGE,
                         "'%.300s' does not fit: a version holds at most %d files", path,
                         LIMIT_FILES);
    return 0;
}

/* No folder could hold both "a" and "a/b". */
static int check_nesting(struct db *db, int64_t version, const char *path, struct error *err)
{
    char low[LIMIT_PATH + 2], high[LIMIT_PATH + 2];
    int64_t clash;

    snprintf(low, sizeof low, "%s/", path);
    snprintf(high, sizeof high, "%s%c", path, '/' + 1);
    if (db_query_int(db,
                     "SELECT seq FROM files WHERE version = $1 AND path > $2 AND path < $3"
                     " AND state <> " SQL_DROPPED " LIMIT 1",
                     DB_ARGS(DB_INT(version), DB_TEXT(low), DB_TEXT(high)), 0, &clash, err) < 0)
        return -1;
    for (char *slash = strrchr(low, '/'); slash; slash = strrchr(low, '/')) {
        *slash = '\0';
        if (!clash && strcmp(low, path) != 0 &&
            db_query_int(db,
                         "SELECT seq FROM files WHERE version = $1 AND path = $2"
                         " AND state <> " SQL_DROPPED " LIMIT 1",
                         DB_ARGS(DB_INT(version), DB_TEXT(low)), 0, &clash, err) < 0)
            return -1;
        if (clash)
            return error_set_code(err, CODE_PATH_CLASH,
                                  "'%.300s' would be both a file and a folder; end the path with "
                                  "the file's own name, or delete what is in its way",
                                  low);
    }
    return 0;
}

/* A whole file can be continued too: its uploader may never have seen the reply. */
static int find_source(struct db *db, struct beginning *begin, struct error *err)
{
    const struct upload_target *target = begin->target;
    const struct file_row *source = &begin->whole;
    struct file_row *rows;
    uint64_t furthest;
    size_t count = 0;
    bool found = false;

    if (!source->seq &&
        rows_query_files(
            db, SELECT_FILES " WHERE f.version = $1 AND f.path = $2 AND f.state < " SQL_WHOLE,
            DB_ARGS(DB_INT(begin->version.seq), DB_TEXT(target->path)), &begin->arena, &rows,
            &count, err) < 0)
        return -1;
    if (count > 0)
        source = &rows[0];
    if (source->seq && source->bytes == target->bytes)
        begin->stored = source->state == FILE_WHOLE ? (uint64_t)source->bytes : source->received;
    furthest = target->vouched ? begin->stored : file_resume_point(begin->stored);
    if (target->start <= furthest &&
        rows_query_bytes(db, "SELECT record FROM file_records WHERE file = $1",
                         DB_ARGS(DB_INT(source->seq)), begin->start_record, &found, err) < 0)
        return -1;
    begin->source = source->seq;
    if (found)
        return 0;
    return error_set_code(err, CODE_CANNOT_RESUME,
                          "'%.300s' cannot continue at byte %" PRIu64 " of %" PRId64
                          "; continue from byte %" PRIu64,
                          target->path, target->start, target->bytes, furthest);
}

/* Gives the new row the references and the record of the bytes that it resumes from, so that they
 * survive a crash during this request. */
static int inherit_start(struct db *db, const struct beginning *begin, struct error *err)
{
    const struct buffer *record = begin->start_record;
    int64_t file = begin->rows.file;

    if (db_run(db,
               "INSERT INTO refs (file, blob) SELECT CAST($1 AS BIGINT), blob FROM refs"
               " WHERE file = $2",
               DB_ARGS(DB_INT(file), DB_INT(begin->source)), NULL, err) < 0)
        return -1;
    if (begin->rows.repeat)
        return 0;
    if (db_run(db, "INSERT INTO file_records (file, record) VALUES ($1, $2)",
               DB_ARGS(DB_INT(file), DB_BLOB(record->data, record->size)), NULL, err) < 0)
        return -1;
    return db_run(db, "UPDATE files SET received = $2 WHERE seq = $1",
                  DB_ARGS(DB_INT(file), DB_INT(begin->stored)), NULL, err);
}

/* A repeat of a committed file is stored like any other, which heals damaged blobs; but its row
 * goes into a version of its own. */
static int insert_rows(struct db *db, struct beginning *begin, struct error *err)
{
    const struct upload_target *target = begin->target;
    struct upload_rows *rows = &begin->rows;
    int rc;

    *rows = (struct upload_rows){.version = begin->version.seq, .repeat = begin->whole.seq != 0};
    if (!rows->version)
        rc = insert_version(db, target, VERSION_OPEN, &rows->version, err);
    else if (begin->version.state == VERSION_COMMITTED)
        rc = insert_version(db, target, VERSION_STAGED, &rows->staged, err);
    else if ((rc = upload_rows_revise(db, rows->version, 0, 0, err)) == 0)
        rc = db_run(db,
                    "UPDATE files SET state = " SQL_DROPPED
                    " WHERE version = $1 AND path = $2 AND state < " SQL_WHOLE,
                    DB_ARGS(DB_INT(rows->version), DB_TEXT(target->path)), NULL, err);
    if (rc < 0 || insert_file(db, rows->staged ? rows->staged : rows->version, target->path,
                              target->bytes, target->owner, &rows->file, err) < 0)
        return -1;
    return begin->source ? inherit_start(db, begin, err) : 0;
}

static int begin_file(struct db *db, void *context, struct error *err)
{
    struct beginning *begin = context;
    const struct upload_target *target = begin->target;
    const struct version_row *version = &begin->version;

    begin->stored = 0;
    begin->verdict.kind = ERROR_NONE;
    buffer_clear(begin->start_record);
    if (upload_rows_check_name(db, target->run, target->name, err) < 0 ||
        find_version(db, target, &begin->version, err) < 0 ||
        lookup_whole_file(db, version->seq, target->path, &begin->arena, &begin->whole, err) < 0)
        return -1;
    if (version->seq && !begin->whole.seq) {
        if (version->state == VERSION_COMMITTED)
            return upload_rows_refuse_committed(version, target->path, err);
        if (check_file_count(db, version, target->path, err) < 0 ||
            check_nesting(db, version->seq, target->path, err) < 0)
            return -1;
    }
    if (target->start > 0 && find_source(db, begin, err) < 0)
        return -1;
    if (begin->whole.seq && target->bytes >= 0 && target->bytes != begin->whole.bytes)
        return upload_rows_contest(db, version, &begin->whole, &begin->verdict, err);
    return insert_rows(db, begin, err);
}

int index_upload_begin(struct index *index, const struct upload_target *target,
                       struct upload_rows *rows, struct buffer *start_record, uint64_t *stored,
                       struct error *err)
{
    struct beginning begin = {.target = target, .start_record = start_record};
    int rc = db_transact(index, DB_WRITE_LAZY, begin_file, &begin, err);

    arena_release(&begin.arena);
    *stored = begin.stored;
    if (rc < 0)
        return -1;
    if (begin.verdict.kind != ERROR_NONE) {
        *err = begin.verdict;
        return -1;
    }
    *rows = begin.rows;
    return 0;
}

static int stage_version(struct db *db, void *context, struct error *err)
{
    struct beginning *begin = context;
    struct upload_rows *rows = &begin->rows;

    if (insert_version(db, begin->target, VERSION_STAGED, &rows->staged, err) < 0)
        return -1;
    rows->version = rows->staged;
    return insert_file(db, rows->staged, "", -1, begin->target->owner, &rows->file, err);
}

int index_upload_stage(struct index *index, const struct upload_target *target,
                       struct upload_rows *rows, struct error *err)
{
    struct beginning begin = {.target = target};

    if (db_transact(index, DB_WRITE_LAZY, stage_version, &begin, err) < 0)
        return -1;
    *rows = begin.rows;
    return 0;
}
