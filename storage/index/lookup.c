#include "storage/index/lookup.h"

#include <string.h>

int lookup_version(struct db *db, int64_t seq, struct version_row *out, struct error *err)
{
    return rows_query_version(db, SELECT_VERSIONS " WHERE v.seq = $1", DB_ARGS(DB_INT(seq)), out,
                              err);
}

int lookup_open(struct db *db, const char *run, const char *name, const char *attempt,
                struct version_row *out, struct error *err)
{
    return rows_query_version(
        db,
        SELECT_VERSIONS
        " WHERE v.run = $1 AND v.name = $2 AND v.attempt = $3 AND v.state = " SQL_OPEN,
        DB_ARGS(DB_TEXT(run), DB_TEXT(name), DB_TEXT(attempt)), out, err);
}

int lookup_committed(struct db *db, const char *run, const char *name, struct version_row *out,
                     struct error *err)
{
    return rows_query_version(
        db, SELECT_VERSIONS " WHERE v.run = $1 AND v.name = $2 AND v.state = " SQL_COMMITTED,
        DB_ARGS(DB_TEXT(run), DB_TEXT(name)), out, err);
}

int lookup_latest(struct db *db, const char *run, struct version_row *out, struct error *err)
{
    if (rows_query_version(db,
                           SELECT_VERSIONS " WHERE v.run = $1 AND v.state = " SQL_COMMITTED
                                           " AND v.weightless <> 1"
                                           " ORDER BY v.commit_order DESC LIMIT 1",
                           DB_ARGS(DB_TEXT(run)), out, err) < 0)
        return -1;
    if (out->seq)
        return 0;
    return rows_query_version(db,
                              SELECT_VERSIONS " WHERE v.run = $1 AND v.state = " SQL_COMMITTED
                                              " ORDER BY v.commit_order DESC LIMIT 1",
                              DB_ARGS(DB_TEXT(run)), out, err);
}

static int find_latest(struct db *db, const char *run, struct version_row *out, struct error *err)
{
    if (lookup_latest(db, run, out, err) < 0)
        return -1;
    if (!out->seq)
        return error_set(err, ERROR_NOT_FOUND, "run '%s' has no committed version", run);
    return 0;
}

static int find_by_name(struct db *db, const char *run, const char *name, const char *attempt,
                        struct version_row *out, struct error *err)
{
    if (attempt) {
        if (lookup_open(db, run, name, attempt, out, err) < 0)
            return -1;
        if (out->seq)
            return 0;
    }
    if (lookup_committed(db, run, name, out, err) < 0)
        return -1;
    if (attempt && strcmp(attempt, out->attempt) != 0)
        out->seq = 0;
    if (attempt || out->seq)
        return 0;
    return rows_query_version(db,
                              SELECT_VERSIONS
                              " WHERE v.run = $1 AND v.name = $2 AND v.state = " SQL_OPEN
                              " ORDER BY v.updated_at DESC, v.seq DESC LIMIT 1",
                              DB_ARGS(DB_TEXT(run), DB_TEXT(name)), out, err);
}

int lookup_reference(struct db *db, const char *run, const char *reference, const char *attempt,
                     struct version_row *out, enum version_via *via, struct error *err)
{
    const struct db_value *args = DB_ARGS(DB_TEXT(run), DB_TEXT(reference));

    *via = VIA_LATEST;
    if (strcmp(reference, "latest") == 0)
        return find_latest(db, run, out, err);
    *via = VIA_ID;
    if (rows_query_version(
            db,
            SELECT_VERSIONS
            " WHERE v.id = lower($2) AND v.run = $1 AND v.state + 0 = " SQL_COMMITTED,
            args, out, err) < 0)
        return -1;
    if (!out->seq) {
        *via = VIA_NAME;
        if (find_by_name(db, run, reference, attempt, out, err) < 0)
            return -1;
    }
    if (!out->seq) {
        *via = VIA_TAG;
        if (rows_query_version(db,
                               SELECT_VERSIONS
                               " JOIN tags t ON t.version = v.seq WHERE t.run = $1 AND t.name = $2",
                               args, out, err) < 0)
            return -1;
    }
    if (!out->seq && attempt)
        return error_set(err, ERROR_NOT_FOUND, "version '%s' of run '%s' has no attempt '%s'",
                         reference, run, attempt);
    if (!out->seq)
        return error_set(err, ERROR_NOT_FOUND, "run '%s' has no version, tag or id '%s'", run,
                         reference);
    return 0;
}

int lookup_whole_file(struct db *db, int64_t version, const char *path, struct arena *arena,
                      struct file_row *out, struct error *err)
{
    struct file_row *rows;
    size_t count;

    if (rows_query_files(db, SELECT_WHOLE_FILE, DB_ARGS(DB_INT(version), DB_TEXT(path)), arena,
                         &rows, &count, err) < 0)
        return -1;
    *out = count ? rows[0] : (struct file_row){0};
    return 0;
}
