#include "storage/index/upload_rows.h"

#include "base/clock.h"

#define NEW_ATTEMPT "upload under a new attempt= and commit it with replace=true"

int upload_rows_check_name(struct db *db, const char *run, const char *name, struct error *err)
{
    int64_t tagged;

    if (db_query_int(db, "SELECT version FROM tags WHERE run = $1 AND name = $2",
                     DB_ARGS(DB_TEXT(run), DB_TEXT(name)), 0, &tagged, err) < 0)
        return -1;
    if (tagged)
        return error_set_code(err, CODE_BAD_NAME,
                              "'%s' is a tag of run '%s', and nothing is written through a tag; "
                              "use a version's own name",
                              name, run);
    return 0;
}

int upload_rows_revise(struct db *db, int64_t version, size_t changes, int64_t added_bytes,
                       struct error *err)
{
    return db_run(
        db,
        "UPDATE versions SET revision = revision + $2, bytes = bytes + $3, updated_at = $4"
        " WHERE seq = $1",
        DB_ARGS(DB_INT(version), DB_INT(changes), DB_INT(added_bytes), DB_INT(clock_now_ms())),
        NULL, err);
}

int upload_rows_contest(struct db *db, const struct version_row *version,
                        const struct file_row *whole, struct error *verdict, struct error *err)
{
    if (version->state == VERSION_COMMITTED) {
        error_record(verdict, CODE_ALREADY_COMMITTED,
                     "%s/%s is committed with other bytes in '%.300s' and never changes; use "
                     "another version name, or " NEW_ATTEMPT,
                     version->run, version->name, whole->path);
        return 0;
    }
    error_record(verdict, CODE_OTHER_BYTES,
                 "%s/%s already has other bytes in '%.300s', so two saves may be mixed in it, and "
                 "it will not commit until that file or the version is deleted; give each launch "
                 "its own attempt=",
                 version->run, version->name, whole->path);
    if (db_run(db, "UPDATE files SET contested = 1 WHERE seq = $1", DB_ARGS(DB_INT(whole->seq)),
               NULL, err) < 0)
        return -1;
    return upload_rows_revise(db, version->seq, 1, 0, err);
}

int upload_rows_refuse_committed(const struct version_row *version, const char *path,
                                 struct error *err)
{
    return error_set_code(err, CODE_ALREADY_COMMITTED,
                          "%s/%s is committed and never changes, so '%.300s' cannot be added or "
                          "taken out; use another version name, or " NEW_ATTEMPT,
                          version->run, version->name, path);
}
