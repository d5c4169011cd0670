#include "storage/index/commits.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "storage/index/meanings.h"
#include "storage/index/rows.h"

#define SQL_NAMED "SELECT " VERSION_COLUMNS " FROM versions v WHERE v.run = $1 AND v.name = $2"

struct text_room {
    char *text;
    size_t size;
};

static int copy_text(const struct db_row *row, void *context, struct error *err)
{
    const struct text_room *room = context;

    (void)err;
    snprintf(room->text, room->size, "%s", db_row_text(row, 0));
    return 0;
}

/* Leaves the text empty if there is no row. */
static int query_text(struct db *db, const char *sql, const struct db_value *args,
                      struct text_room room, struct error *err)
{
    room.text[0] = '\0';
    return db_query(db, sql, args, copy_text, &room, err);
}

static int find_by_seq(struct db *db, int64_t seq, struct version_row *out, struct error *err)
{
    return rows_query_version(db, "SELECT " VERSION_COLUMNS " FROM versions v WHERE v.seq = $1",
                              DB_ARGS(DB_INT(seq)), out, err);
}

struct name_query {
    const char *run, *name, *attempt;
    struct arena *arena;
    struct name_status found;
};

static int load_status(struct db *db, void *context, struct error *err)
{
    struct name_query *surveying = context;
    struct name_status *found = &surveying->found;
    struct db_value run = DB_TEXT(surveying->run), name = DB_TEXT(surveying->name);
    struct db_value attempt = DB_TEXT(surveying->attempt);
    struct version_row latest;
    int64_t tags;

    *found = (struct name_status){0};
    if (rows_query_version(db, SQL_NAMED " AND v.state = " SQL_COMMITTED, DB_ARGS(run, name),
                           &found->committed, err) < 0 ||
        rows_query_version(db, SQL_NAMED " AND v.state = " SQL_OPEN " AND v.attempt = $3",
                           DB_ARGS(run, name, attempt), &found->open, err) < 0 ||
        rows_query_version(db, SQL_NAMED " AND v.state = " SQL_OPEN " AND v.attempt <> $3 LIMIT 1",
                           DB_ARGS(run, name, attempt), &found->other, err) < 0 ||
        query_text(db, "SELECT name FROM tags WHERE version = $1 LIMIT 1",
                   DB_ARGS(DB_INT(found->committed.seq)),
                   (struct text_room){found->tag, sizeof found->tag}, err) < 0 ||
        query_text(db,
                   "SELECT id FROM versions WHERE run = $1 AND state = " SQL_COMMITTED
                   " ORDER BY commit_order DESC LIMIT 1",
                   DB_ARGS(run), (struct text_room){found->newest_id, sizeof found->newest_id},
                   err) < 0 ||
        db_query_int(db, "SELECT COUNT(*) FROM tags WHERE run = $1 AND name = $2",
                     DB_ARGS(run, name), 0, &tags, err) < 0)
        return -1;
    if (rows_find_latest(db, surveying->run, &latest, err) < 0)
        return -1;
    memcpy(found->latest_id, latest.id, sizeof latest.id);
    found->is_tag = tags > 0;
    if (!surveying->arena || !found->open.seq)
        return 0;
    return rows_query_files(db,
                            "SELECT " FILE_COLUMNS " FROM files f WHERE f.version = $1"
                            " AND f.state <> " SQL_DROPPED " ORDER BY f.path",
                            DB_ARGS(DB_INT(found->open.seq)), surveying->arena, &found->files,
                            &found->file_count, err);
}

int index_commit_status(struct index *index, const char *run, const char *name, const char *attempt,
                        struct arena *arena, struct name_status *out, struct error *err)
{
    struct name_query surveying = {.run = run, .name = name, .attempt = attempt, .arena = arena};

    if (db_transact(index, DB_READ, load_status, &surveying, err) < 0)
        return -1;
    *out = surveying.found;
    return 0;
}

struct publishing {
    const struct publication *publication;
    struct version_row row;
};

static int is_as_proven(struct db *db, const struct publication *publication,
                        const struct version_row *now, bool *out, struct error *err)
{
    const struct version_row *then = publication->row;
    struct name_query name = {.run = then->run, .name = then->name, .attempt = then->attempt};
    int64_t troubled;

    if (load_status(db, &name, err) < 0 ||
        db_query_int(db,
                     "SELECT COUNT(*) FROM files WHERE version = $1"
                     " AND (state = $2 OR (contested <> 0 AND state = " SQL_WHOLE "))",
                     DB_ARGS(DB_INT(then->seq), DB_INT(FILE_ARRIVING)), 0, &troubled, err) < 0)
        return -1;
    *out = now->seq && now->state == then->state && now->revision == then->revision && !troubled &&
           name.found.committed.seq == publication->replaces && !name.found.tag[0] &&
           !name.found.is_tag &&
           (!publication->latest_id || strcmp(publication->latest_id, name.found.latest_id) == 0);
    return 0;
}

/* An incremental save would also lose its base by replacing the full save just before it. */
static int check_replaced(struct db *db, const struct publication *publication, struct error *err)
{
    struct version_row old;
    int64_t later;

    if (!publication->replaces)
        return 0;
    if (find_by_seq(db, publication->replaces, &old, err) < 0 ||
        rows_check_not_base(db, &old, err) < 0 ||
        db_query_int(db,
                     "SELECT COUNT(*) FROM versions WHERE run = $1 AND state = " SQL_COMMITTED
                     " AND commit_order > $2 AND tensor_count > 0",
                     DB_ARGS(DB_TEXT(old.run), DB_INT(old.commit_order)), 0, &later, err) < 0)
        return -1;
    if (publication->incremental && !old.incremental && old.tensor_count > 0 && later == 0)
        return error_set_code(err, CODE_INCREMENTAL_BASE,
                              "this save is incremental and builds on version '%s', so it cannot "
                              "replace it; use another name",
                              old.name);
    return 0;
}

static int publish(struct db *db, void *context, struct error *err)
{
    struct publishing *publishing = context;
    const struct publication *publication = publishing->publication;
    const struct version_row *row = publication->row;
    struct db_value seq = DB_INT(row->seq), run = DB_TEXT(row->run), now = DB_INT(clock_now_ms());
    int64_t last_order;
    bool unchanged;

    if (find_by_seq(db, row->seq, &publishing->row, err) < 0)
        return -1;
    /* This very transaction went through before, and only its answer was lost. */
    if (publishing->row.seq && strcmp(publishing->row.id, publication->id) == 0)
        return 0;
    if (is_as_proven(db, publication, &publishing->row, &unchanged, err) < 0)
        return -1;
    publishing->row.seq = 0;
    if (!unchanged)
        return 0;
    if (check_replaced(db, publication, err) < 0 ||
        db_run(db, "UPDATE retention SET due = 1 WHERE run = $1", DB_ARGS(run), NULL, err) < 0)
        return -1;
    if (db_query_int(db,
                     "SELECT MAX(commit_order) FROM versions"
                     " WHERE run = $1 AND state = " SQL_COMMITTED,
                     DB_ARGS(run), 0, &last_order, err) < 0 ||
        db_run(db,
               "UPDATE versions SET state = " SQL_DELETED ", updated_at = $4"
               " WHERE run = $1 AND name = $2 AND state = " SQL_OPEN " AND seq <> $3",
               DB_ARGS(run, DB_TEXT(row->name), seq, now), NULL, err) < 0 ||
        db_run(db, "UPDATE versions SET state = " SQL_DELETED ", updated_at = $2 WHERE seq = $1",
               DB_ARGS(DB_INT(publication->replaces), now), NULL, err) < 0 ||
        db_run(db,
               "UPDATE files SET state = " SQL_DROPPED ", updated_at = $3"
               " WHERE version = $1 AND state = $2",
               DB_ARGS(seq, DB_INT(FILE_INTERRUPTED), now), NULL, err) < 0 ||
        db_run(db, "INSERT INTO version_records (version, record) VALUES ($1, $2)",
               DB_ARGS(seq, DB_BLOB(publication->record.data, publication->record.size)), NULL,
               err) < 0 ||
        db_run(db,
               "UPDATE versions SET state = " SQL_COMMITTED ", id = $2, commit_order = $3,"
               " committed_at = $4, updated_at = $4, tensor_count = $5, incremental = $6,"
               " weightless = $7 WHERE seq = $1",
               DB_ARGS(seq, DB_TEXT(publication->id), DB_INT(last_order + 1), now,
                       DB_INT(publication->tensor_count), DB_INT(publication->incremental),
                       DB_INT(publication->weightless)),
               NULL, err) < 0)
        return -1;
    if (meanings_note_id(db, row->run, row->name, publication->id, err) < 0 ||
        meanings_note_id(db, row->run, "latest", publication->id, err) < 0)
        return -1;
    return find_by_seq(db, row->seq, &publishing->row, err);
}

int index_commit_publish(struct index *index, const struct publication *publication,
                         struct version_row *out, struct error *err)
{
    struct publishing publishing = {.publication = publication};

    if (db_transact(index, DB_WRITE, publish, &publishing, err) < 0)
        return -1;
    *out = publishing.row;
    return 0;
}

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
    struct text_room path = {out->path, sizeof out->path};
    int64_t brought, gained;

    out->outcome = REFUSED_CLASH;
    if (query_text(db,
                   "SELECT f.path FROM files f JOIN files g ON g.path = f.path"
                   " WHERE f.version = $1 AND g.version = $2 AND f.state = " SQL_WHOLE
                   " AND g.state = " SQL_WHOLE " AND f.digest <> g.digest LIMIT 1",
                   staged_first, path, err) < 0)
        return -1;
    if (out->path[0])
        return 0;
    if (db_query_int(db, "SELECT COUNT(*)" SQL_ONLY_IN_FIRST, staged_first, 0, &brought, err) < 0 ||
        db_query_int(db, "SELECT COUNT(*)" SQL_ONLY_IN_FIRST, open_first, 0, &gained, err) < 0 ||
        query_text(db,
                   "SELECT f.path" SQL_ONLY_IN_FIRST " AND (f.format IN " SQL_WEIGHTS
                   " OR (f.format IN ('torch', 'distcp')"
                   " AND NOT EXISTS (SELECT 1 FROM files h WHERE h.version = $2"
                   " AND h.format IN " SQL_WEIGHTS "))) LIMIT 1",
                   open_first, path, err) < 0)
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
    struct text_room room = {path, sizeof path};
    int64_t count;

    if (query_text(db, SQL_FILE_THAT_IS_A_FOLDER, staged_first, room, err) < 0 ||
        (!path[0] && query_text(db, SQL_FILE_THAT_IS_A_FOLDER, open_first, room, err) < 0) ||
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
    struct name_query name = {.run = staged->run, .name = staged->name, .attempt = staged->attempt};
    struct reopen_result *result = &call->result;
    struct error refusal = {0};
    struct version_row now;
    int64_t open;

    *result = (struct reopen_result){.outcome = REOPENED_ALONE};
    if (find_by_seq(db, staged->seq, &now, err) < 0 || load_status(db, &name, err) < 0)
        return -1;
    if (!now.seq || now.state != VERSION_STAGED)
        return 0;
    open = name.found.open.seq;
    if (!open)
        return set_state(db, staged->seq, VERSION_OPEN, err);
    if (judge_joining(db, staged, open, result, err) < 0 ||
        (result->outcome == REOPENED_JOINED &&
         check_union(db, staged->seq, open, &refusal, err) < 0))
        return -1;
    if (result->outcome == REOPENED_JOINED && refusal.kind == ERROR_NONE)
        return join_files(db, staged->seq, open, err);
    if (call->supersede) {
        result->outcome = REOPENED_ALONE;
        if (set_state(db, open, VERSION_DELETED, err) < 0)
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
                  DB_ARGS(DB_INT(open), DB_TEXT(result->path)), NULL, err);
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
