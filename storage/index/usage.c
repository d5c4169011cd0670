#include "storage/index/usage.h"

#include <stdio.h>

#include "storage/index/rows.h"

#define LIVE "state IN " SQL_OPEN_OR_COMMITTED

static int add_run(const struct db_row *row, void *list, struct error *err)
{
    struct run_row *run = row_list_add(list, sizeof *run, err);

    if (!run)
        return -1;
    snprintf(run->name, sizeof run->name, "%s", db_row_text(row, 0));
    run->bytes = (uint64_t)db_row_int(row, 1);
    run->commit_count = (uint64_t)db_row_int(row, 2);
    run->committed_at = db_row_int(row, 3);
    run->nan_count = db_row_is_null(row, 4) ? -1 : db_row_int(row, 4);
    return 0;
}

int index_runs_list(struct index *index, const char *after, size_t limit, struct arena *arena,
                    struct run_row **rows, size_t *count, struct error *err)
{
    struct row_list list = {.arena = arena};

    if (rows_load_list(
            index,
            "SELECT run, CAST(SUM(bytes) AS BIGINT), COUNT(id), MAX(committed_at),"
            " (SELECT u.nan_count FROM versions u WHERE u.run = v.run AND u.state = " SQL_COMMITTED
            "  AND u.weightless = 0 AND u.inventory IS NOT NULL"
            "  ORDER BY u.commit_order DESC LIMIT 1)"
            " FROM versions v WHERE run > $1 AND " LIVE " GROUP BY run ORDER BY run LIMIT $2",
            DB_ARGS(DB_TEXT(after), DB_INT(limit)), add_run, &list, err) < 0)
        return -1;
    *rows = list.items;
    *count = list.count;
    return 0;
}

int index_run_exclusive_bytes(struct index *index, const char *run, uint64_t *out,
                              struct error *err)
{
    int64_t bytes;

    if (rows_load_int(index,
                      SQL_EXCLUSIVE_BYTES("(SELECT seq FROM versions WHERE run = $1 AND " LIVE ")"),
                      DB_ARGS(DB_TEXT(run)), &bytes, err) < 0)
        return -1;
    *out = (uint64_t)bytes;
    return 0;
}

struct version_listing {
    const char *run;
    struct version_place after;
    size_t limit;
    struct row_list list;
};

static int add_usage(const struct db_row *row, void *list, struct error *err)
{
    struct version_usage *usage = row_list_add(list, sizeof *usage, err);

    if (!usage)
        return -1;
    rows_read_version(row, &usage->row);
    return 0;
}

static int list_versions(struct db *db, void *context, struct error *err)
{
    struct version_listing *listing = context;
    struct row_list *list = &listing->list;
    struct db_value run = DB_TEXT(listing->run);
    bool among_open = listing->after.state == VERSION_OPEN;

    list->count = 0;
    if (among_open && db_query(db,
                               SELECT_VERSIONS " WHERE v.run = $1 AND v.state = " SQL_OPEN
                                               " AND v.seq < $2 ORDER BY v.seq DESC LIMIT $3",
                               DB_ARGS(run, DB_INT(listing->after.order), DB_INT(listing->limit)),
                               add_usage, list, err) < 0)
        return -1;
    if (db_query(db,
                 SELECT_VERSIONS " WHERE v.run = $1 AND v.state = " SQL_COMMITTED
                                 " AND v.commit_order < $2"
                                 " ORDER BY v.commit_order DESC LIMIT $3",
                 DB_ARGS(run, DB_INT(among_open ? INT64_MAX : listing->after.order),
                         DB_INT(listing->limit - list->count)),
                 add_usage, list, err) < 0)
        return -1;
    for (size_t i = 0; i < list->count; i++) {
        struct version_usage *usage = (struct version_usage *)list->items + i;
        int64_t bytes;

        if (db_query_int(db, SQL_EXCLUSIVE_BYTES("($1)"), DB_ARGS(DB_INT(usage->row.seq)), 0,
                         &bytes, err) < 0 ||
            scores_query(db, usage->row.seq, list->arena, &usage->scores, err) < 0)
            return -1;
        usage->exclusive_bytes = (uint64_t)bytes;
    }
    return 0;
}

int index_versions_list(struct index *index, const char *run, struct version_place after,
                        size_t limit, struct arena *arena, struct version_usage **rows,
                        size_t *count, struct error *err)
{
    struct version_listing listing = {run, after, limit, {.arena = arena}};

    if (db_transact(index, DB_READ, list_versions, &listing, err) < 0)
        return -1;
    *rows = listing.list.items;
    *count = listing.list.count;
    return 0;
}
