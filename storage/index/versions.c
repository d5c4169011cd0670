#include "storage/index/versions.h"

#include <string.h>

#include "base/clock.h"
#include "storage/index/lookup.h"

struct search {
    const char *run, *reference, *attempt;
    int64_t seq;
    struct version_row row;
    enum version_via via;
};

static int search_version(struct db *db, void *context, struct error *err)
{
    struct search *search = context;

    return lookup_reference(db, search->run, search->reference, search->attempt, &search->row,
                            &search->via, err);
}

int index_version_find(struct index *index, const char *run, const char *reference,
                       const char *attempt, struct version_row *out, enum version_via *via,
                       struct error *err)
{
    struct search search = {.run = run, .reference = reference, .attempt = attempt};

    if (db_transact(index, DB_READ, search_version, &search, err) < 0)
        return -1;
    *out = search.row;
    if (via)
        *via = search.via;
    return 0;
}

static int get_version(struct db *db, void *context, struct error *err)
{
    struct search *search = context;

    return lookup_version(db, search->seq, &search->row, err);
}

int index_version_get(struct index *index, int64_t seq, struct version_row *out, struct error *err)
{
    struct search search = {.seq = seq};

    if (db_transact(index, DB_READ, get_version, &search, err) < 0)
        return -1;
    if (!search.row.seq)
        return error_set(err, ERROR_NOT_FOUND, "the version was deleted");
    *out = search.row;
    return 0;
}

int index_version_record(struct index *index, int64_t seq, struct buffer *out, struct error *err)
{
    bool found;

    if (rows_load_bytes(index, "SELECT record FROM version_records WHERE version = $1",
                        DB_ARGS(DB_INT(seq)), out, &found, err) < 0)
        return -1;
    return found ? 0 : error_set(err, ERROR_NOT_FOUND, "the version was deleted");
}

int index_versions_open(struct index *index, struct arena *arena, struct version_row **rows,
                        size_t *count, struct error *err)
{
    return rows_load_versions(
        index, SELECT_VERSIONS " WHERE v.state = " SQL_OPEN " ORDER BY v.updated_at, v.seq", NULL,
        arena, rows, count, err);
}

/* The rows that a deletion aims at, given run $1, name or id $2 and attempt $3; "" means any. */
#define TARGETS                                                                                    \
    "(SELECT seq FROM versions WHERE run = $1 AND state IN " SQL_OPEN_OR_COMMITTED                 \
    " AND ($2 = '' OR name = $2 OR id = lower($2)) AND ($3 = '' OR attempt = $3))"

struct version_removal {
    const struct version_target *target;
    uint64_t *freed_bytes;
};

static int refuse_tagged(const struct db_row *row, void *context, struct error *err)
{
    (void)context;
    return error_set_code(err, CODE_TAGGED,
                          "version '%s' is protected by the tag '%s'; delete the tag first",
                          db_row_text(row, 0), db_row_text(row, 1));
}

static int name_save(const struct db_row *row, void *names, struct error *err)
{
    const struct buffer *list = names;

    return buffer_printf(names, err, "%s'%s'", list->size ? ", " : "", db_row_text(row, 0));
}

/* An incremental save builds on every commit with tensors back to the last full one. */
int versions_check_not_base(struct db *db, const struct version_row *row, struct error *err)
{
    struct buffer names = {0};
    int rc;

    if (!row->seq || row->tensor_count == 0)
        return 0;
    rc = db_query(db,
                  "SELECT v.name FROM versions v WHERE v.run = $1 AND v.state = " SQL_COMMITTED
                  " AND v.commit_order > $2 AND v.incremental = 1 AND NOT EXISTS"
                  " (SELECT 1 FROM versions u WHERE u.run = $1 AND u.state = " SQL_COMMITTED
                  "  AND u.commit_order > $2 AND u.commit_order < v.commit_order"
                  "  AND u.incremental = 0 AND u.tensor_count > 0)"
                  " ORDER BY v.commit_order DESC",
                  DB_ARGS(DB_TEXT(row->run), DB_INT(row->commit_order)), name_save, &names, err);
    if (rc == 0 && names.size > 0)
        rc = error_set_code(err, CODE_INCREMENTAL_BASE,
                            "version '%s' cannot be deleted or replaced while incremental saves "
                            "build on it; first delete, in this order, %s",
                            row->name, buffer_text(&names));
    buffer_release(&names);
    return rc;
}

static int refuse_missing(struct db *db, const struct version_target *target, struct error *err)
{
    struct version_row row;
    enum version_via via;

    if (!target->name)
        return error_set(err, ERROR_NOT_FOUND, "there is no run '%s'", target->run);
    if (lookup_reference(db, target->run, target->name, target->attempt, &row, &via, err) < 0)
        return -1;
    if (via == VIA_ID)
        return error_set(err, ERROR_NOT_FOUND, "version '%s' comes from another attempt", row.name);
    return error_set_code(err, CODE_MOVING_NAME_WRITTEN,
                          "'%s' can move, so nothing is deleted through it; it now means '%s'",
                          target->name, row.name);
}

static int check_targets(struct db *db, const struct version_target *target,
                         const struct db_value *args, struct error *err)
{
    enum { NO_ROW = -1 };
    struct version_row commit;
    int64_t furthest;

    if (db_query_int(db, "SELECT MAX(state) FROM versions WHERE seq IN " TARGETS, args, NO_ROW,
                     &furthest, err) < 0)
        return -1;
    if (furthest == NO_ROW)
        return refuse_missing(db, target, err);
    if (furthest == VERSION_COMMITTED && target->open_only)
        return error_set(err, ERROR_FORBIDDEN,
                         "deleting a committed version needs the admin scope; an open attempt "
                         "beside it goes with attempt=");
    if (target->name && (rows_query_version(db,
                                            SELECT_VERSIONS " WHERE v.state + 0 = " SQL_COMMITTED
                                                            " AND v.seq IN " TARGETS,
                                            args, &commit, err) < 0 ||
                         precondition_check(target->precondition, commit.seq ? commit.id : NULL,
                                            "committed version", target->name, err) < 0 ||
                         versions_check_not_base(db, &commit, err) < 0))
        return -1;
    return db_query(db,
                    "SELECT v.name, t.name FROM tags t JOIN versions v ON v.seq = t.version"
                    " WHERE t.version IN " TARGETS " LIMIT 1",
                    args, refuse_tagged, NULL, err);
}

static int delete_targets(struct db *db, void *context, struct error *err)
{
    const struct version_removal *removal = context;
    const struct version_target *target = removal->target;
    struct db_value run = DB_TEXT(target->run);
    struct db_value name = DB_TEXT(target->name ? target->name : "");
    struct db_value attempt = DB_TEXT(target->attempt ? target->attempt : "");
    int64_t freed;

    if (check_targets(db, target, DB_ARGS(run, name, attempt), err) < 0)
        return -1;
    if (removal->freed_bytes) {
        if (db_query_int(db, SQL_EXCLUSIVE_BYTES(TARGETS), DB_ARGS(run, name, attempt), 0, &freed,
                         err) < 0)
            return -1;
        *removal->freed_bytes = (uint64_t)freed;
        return 0;
    }
    if (!target->name &&
        db_run(db, "DELETE FROM retention WHERE run = $1", DB_ARGS(run), NULL, err) < 0)
        return -1;
    return db_run(db,
                  "UPDATE versions SET state = " SQL_DELETED ", updated_at = $4"
                  " WHERE seq IN " TARGETS,
                  DB_ARGS(run, name, attempt, DB_INT(clock_now_ms())), NULL, err);
}

int index_versions_delete(struct index *index, const struct version_target *target,
                          uint64_t *freed_bytes, struct error *err)
{
    struct version_removal removal = {.target = target};

    removal.freed_bytes = freed_bytes;
    return db_transact(index, freed_bytes ? DB_READ : DB_WRITE_FREE, delete_targets, &removal, err);
}
