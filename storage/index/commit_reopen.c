/* The transaction of commits.h that keeps the files of a staged version whose commit failed. */
#include "storage/index/commits.h"

#include <inttypes.h>

#include "base/clock.h"
#include "storage/index/lookup.h"

/* The whole files `f` of version $1 at whose paths version $2 has no whole file. */
#define SQL_ONLY_IN_FIRST                                                                          \
    " FROM files f WHERE f.version = $1 AND f.state = " SQL_WHOLE " AND NOT EXISTS"                \
    " (SELECT 1 FROM files g WHERE g.version = $2 AND g.path = f.path AND g.state = " SQL_WHOLE    \
    ")"

struct reopening_call {
    const struct version_row *staged;
    bool supersede;
    struct reopen_result result;
};

/* Beside files of these formats, PyTorch's hold no more than training state. */
#define SQL_WEIGHTS "('ckpt', 'safetensors', 'encrypted')"

/* Decides whether the staged files may join the open attempt. Only an attempt's name says that two
 * sets of weights come from one save. */
static int judge_joining(struct db *db, const struct version_row *staged, int64_t open,
                         struct reopen_result *out, struct error *err)
{
    const struct db_value *staged_first = DB_ARGS(DB_INT(staged->seq), DB_INT(open));
    const struct db_value *open_first = DB_ARGS(DB_INT(open), DB_INT(staged->seq));
    int64_t brought, gained;

    out->outcome = REFUSED_CLASH;
    if (rows_query_text(db,
                        "SELECT f.path FROM files f JOIN files g ON g.path = f.path"
                        " WHERE f.version = $1 AND g.version = $2 AND f.state = " SQL_WHOLE
                        " AND g.state = " SQL_WHOLE " AND f.digest <> g.digest LIMIT 1",
                        staged_first, out->path, sizeof out->path, err) < 0)
        return -1;
    if (out->path[0])
        return 0;
    if (db_query_int(db, "SELECT COUNT(*)" SQL_ONLY_IN_FIRST, staged_first, 0, &brought, err) < 0 ||
        db_query_int(db, "SELECT COUNT(*)" SQL_ONLY_IN_FIRST, open_first, 0, &gained, err) < 0 ||
        rows_query_text(db,
                        "SELECT f.path" SQL_ONLY_IN_FIRST " AND (f.format IN " SQL_WEIGHTS
                        " OR (f.format IN ('torch', 'distcp')"
                        " AND NOT EXISTS (SELECT 1 FROM files h WHERE h.version = $2"
                        " AND h.format IN " SQL_WEIGHTS "))) LIMIT 1",
                        open_first, out->path, sizeof out->path, err) < 0)
        return -1;
    if (out->path[0] && !staged->attempt[0]) {
        /* If the request brought no new file, the open attempt loses nothing by its being
         * dropped. */
        out->outcome = brought ? REFUSED_APART : REOPENED_JOINED;
        return 0;
    }
    out->outcome = REOPENED_JOINED;
    out->gained = gained > 0;
    return 0;
}

/* A file of version $1 whose path is a folder in version $2. The byte after '/' is '0'. */
#define SQL_FILE_THAT_IS_A_FOLDER                                                                  \
    "SELECT f.path FROM files f WHERE f.version = $1 AND f.state <> " SQL_DROPPED                  \
    " AND EXISTS (SELECT 1 FROM files g WHERE g.version = $2 AND g.state <> " SQL_DROPPED          \
    " AND g.path > f.path || '/' AND g.path < f.path || '0') LIMIT 1"

/* Sets `refusal` if the files of both, taken together, break a rule that each upload keeps. */
static int check_union(struct db *db, int64_t staged, int64_t open, struct error *refusal,
                       struct error *err)
{
    const struct db_value *staged_first = DB_ARGS(DB_INT(staged), DB_INT(open));
    const struct db_value *open_first = DB_ARGS(DB_INT(open), DB_INT(staged));
    char path[LIMIT_PATH + 1];
    int64_t count;

    if (rows_query_text(db, SQL_FILE_THAT_IS_A_FOLDER, staged_first, path, sizeof path, err) < 0 ||
        (!path[0] &&
         rows_query_text(db, SQL_FILE_THAT_IS_A_FOLDER, open_first, path, sizeof path, err) < 0) ||
        db_query_int(db,
                     "SELECT COUNT(DISTINCT path) FROM files WHERE version IN ($1, $2)"
                     " AND state = " SQL_WHOLE,
                     staged_first, 0, &count, err) < 0)
        return -1;
    if (path[0])
        error_record(refusal, CODE_PATH_CLASH,
                     "these files were not kept, as '%.300s' would be both a file and a folder in "
                     "the open version; rename one of the two, or delete the one that is stored",
                     path);
    else if (count > LIMIT_FILES)
        error_record(refusal, CODE_TOO_LARGE,
                     "these files were not kept, as the open version would then have %" PRId64
                     " files, and a version holds at most %d",
                     count, LIMIT_FILES);
    return 0;
}

static int join_files(struct db *db, int64_t staged, int64_t open, struct error *err)
{
    struct db_value now = DB_INT(clock_now_ms());
    int64_t moved;

    if (db_run(db,
               "UPDATE files SET state = " SQL_DROPPED ", updated_at = $4"
               " WHERE version = $2 AND state = $3 AND path IN"
               " (SELECT f.path FROM files f WHERE f.version = $1 AND f.state = " SQL_WHOLE ")",
               DB_ARGS(DB_INT(staged), DB_INT(open), DB_INT(FILE_INTERRUPTED), now), NULL,
               err) < 0 ||
        db_run(db, "UPDATE files SET version = $2 WHERE seq IN (SELECT f.seq" SQL_ONLY_IN_FIRST ")",
               DB_ARGS(DB_INT(staged), DB_INT(open)), &moved, err) < 0)
        return -1;
    return db_run(db,
                  "UPDATE versions SET revision = revision + $2, updated_at = $3, bytes ="
                  " (SELECT COALESCE(CAST(SUM(f.bytes) AS BIGINT), 0) FROM files f"
                  "  WHERE f.version = $1 AND f.state = " SQL_WHOLE ") WHERE seq = $1",
                  DB_ARGS(DB_INT(open), DB_INT(moved), now), NULL, err);
}

static int set_state(struct db *db, int64_t seq, enum version_state state, struct error *err)
{
    return db_run(db, "UPDATE versions SET state = $2, updated_at = $3 WHERE seq = $1",
                  DB_ARGS(DB_INT(seq), DB_INT(state), DB_INT(clock_now_ms())), NULL, err);
}

static int reopen(struct db *db, void *context, struct error *err)
{
    struct reopening_call *call = context;
    const struct version_row *staged = call->staged;
    struct reopen_result *result = &call->result;
    struct error refusal = {0};
    struct version_row now, open;

    *result = (struct reopen_result){.outcome = REOPENED_ALONE};
    if (lookup_version(db, staged->seq, &now, err) < 0 ||
        lookup_open(db, staged->run, staged->name, staged->attempt, &open, err) < 0)
        return -1;
    if (!now.seq || now.state != VERSION_STAGED)
        return 0;
    if (!open.seq)
        return set_state(db, staged->seq, VERSION_OPEN, err);
    if (judge_joining(db, staged, open.seq, result, err) < 0 ||
        (result->outcome == REOPENED_JOINED &&
         check_union(db, staged->seq, open.seq, &refusal, err) < 0))
        return -1;
    if (result->outcome == REOPENED_JOINED && refusal.kind == ERROR_NONE)
        return join_files(db, staged->seq, open.seq, err);
    if (call->supersede) {
        result->outcome = REOPENED_ALONE;
        if (set_state(db, open.seq, VERSION_DELETED, err) < 0)
            return -1;
        return set_state(db, staged->seq, VERSION_OPEN, err);
    }
    if (refusal.kind != ERROR_NONE) {
        *err = refusal;
        return -1;
    }
    if (result->outcome == REFUSED_APART)
        return 0;
    return db_run(db,
                  "UPDATE files SET contested = 1"
                  " WHERE version = $1 AND path = $2 AND state = " SQL_WHOLE,
                  DB_ARGS(DB_INT(open.seq), DB_TEXT(result->path)), NULL, err);
}

int index_commit_reopen(struct index *index, const struct version_row *staged, bool supersede,
                        struct reopen_result *out, struct error *err)
{
    struct reopening_call call = {.staged = staged, .supersede = supersede};

    if (db_transact(index, DB_WRITE, reopen, &call, err) < 0)
        return -1;
    *out = call.result;
    return 0;
}
