#include "storage/index/commits.h"

#include <string.h>

#include "base/clock.h"
#include "storage/index/lookup.h"
#include "storage/index/meanings.h"

struct name_query {
    const char *run, *name, *attempt;
    struct arena *arena;
    struct name_status found;
};

static int load_status(struct db *db, void *context, struct error *err)
{
    struct name_query *query = context;
    struct name_status *found = &query->found;
    struct db_value run = DB_TEXT(query->run), name = DB_TEXT(query->name);
    struct db_value attempt = DB_TEXT(query->attempt);
    struct version_row latest;
    int64_t tags;

    *found = (struct name_status){0};
    if (lookup_committed(db, query->run, query->name, &found->committed, err) < 0 ||
        lookup_open(db, query->run, query->name, query->attempt, &found->open, err) < 0 ||
        rows_query_version(db,
                           SELECT_VERSIONS
                           " WHERE v.run = $1 AND v.name = $2 AND v.state = " SQL_OPEN
                           " AND v.attempt <> $3 LIMIT 1",
                           DB_ARGS(run, name, attempt), &found->other, err) < 0 ||
        rows_query_text(db, "SELECT name FROM tags WHERE version = $1 LIMIT 1",
                        DB_ARGS(DB_INT(found->committed.seq)), found->tag, sizeof found->tag,
                        err) < 0 ||
        rows_query_text(db,
                        "SELECT id FROM versions WHERE run = $1 AND state = " SQL_COMMITTED
                        " ORDER BY commit_order DESC LIMIT 1",
                        DB_ARGS(run), found->newest_id, sizeof found->newest_id, err) < 0 ||
        db_query_int(db, "SELECT COUNT(*) FROM tags WHERE run = $1 AND name = $2",
                     DB_ARGS(run, name), 0, &tags, err) < 0)
        return -1;
    if (lookup_latest(db, query->run, &latest, err) < 0)
        return -1;
    memcpy(found->latest_id, latest.id, sizeof latest.id);
    found->is_tag = tags > 0;
    if (!query->arena || !found->open.seq)
        return 0;
    return rows_query_files(
        db, SELECT_FILES " WHERE f.version = $1 AND f.state <> " SQL_DROPPED " ORDER BY f.path",
        DB_ARGS(DB_INT(found->open.seq)), query->arena, &found->files, &found->file_count, err);
}

int index_commit_status(struct index *index, const char *run, const char *name, const char *attempt,
                        struct arena *arena, struct name_status *out, struct error *err)
{
    struct name_query query = {.run = run, .name = name, .attempt = attempt, .arena = arena};

    if (db_transact(index, DB_READ, load_status, &query, err) < 0)
        return -1;
    *out = query.found;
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
    if (lookup_version(db, publication->replaces, &old, err) < 0 ||
        versions_check_not_base(db, &old, err) < 0 ||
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

    if (lookup_version(db, row->seq, &publishing->row, err) < 0)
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
    return lookup_version(db, row->seq, &publishing->row, err);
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
