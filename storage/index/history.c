#include "storage/index/history.h"

#include "storage/index/rows.h"

struct history_listing {
    const char *run;
    int64_t after;
    size_t limit;
    struct row_list list;
};

static int add_commit(const struct db_row *row, void *context, struct error *err)
{
    enum { INVENTORY = VERSION_COLUMN_COUNT, NAN_COUNT, NORMS };
    struct row_list *list = context;
    struct history_row *commit = row_list_add(list, sizeof *commit, err);
    struct bytes norms = db_row_blob(row, NORMS);

    if (!commit ||
        (norms.size && !(norms.data = arena_copy(list->arena, norms.data, norms.size, err))))
        return -1;
    *commit = (struct history_row){
        .pending = db_row_is_null(row, INVENTORY),
        .nan_count = db_row_is_null(row, NAN_COUNT) ? -1 : db_row_int(row, NAN_COUNT),
        .norms = norms,
    };
    rows_read_version(row, &commit->row);
    return 0;
}

static int list_commits(struct db *db, void *context, struct error *err)
{
    struct history_listing *listing = context;
    struct row_list *list = &listing->list;

    list->count = 0;
    if (db_query(db,
                 "SELECT " VERSION_COLUMNS ", v.inventory, v.nan_count,"
                 " (SELECT n.body FROM weight_norms n WHERE n.version = v.seq)"
                 " FROM versions v WHERE v.run = $1 AND v.state = " SQL_COMMITTED
                 " AND v.commit_order > $2 ORDER BY v.commit_order LIMIT $3",
                 DB_ARGS(DB_TEXT(listing->run), DB_INT(listing->after), DB_INT(listing->limit)),
                 add_commit, list, err) < 0)
        return -1;
    for (size_t i = 0; i < list->count; i++) {
        struct history_row *commit = (struct history_row *)list->items + i;

        if (scores_query(db, commit->row.seq, list->arena, &commit->scores, err) < 0)
            return -1;
    }
    return 0;
}

int index_history_list(struct index *index, const char *run, int64_t after, size_t limit,
                       struct arena *arena, struct history_row **rows, size_t *count,
                       struct error *err)
{
    struct history_listing listing = {run, after, limit, {.arena = arena}};

    if (db_transact(index, DB_READ, list_commits, &listing, err) < 0)
        return -1;
    *rows = listing.list.items;
    *count = listing.list.count;
    return 0;
}

int index_history_last_with_norms(struct index *index, const char *run, int64_t order, int64_t *out,
                                  struct error *err)
{
    return rows_load_int(index,
                         "SELECT v.commit_order FROM versions v CROSS JOIN weight_norms n"
                         " WHERE v.run = $1 AND v.state = " SQL_COMMITTED
                         " AND v.commit_order <= $2 AND n.version = v.seq"
                         " ORDER BY v.commit_order DESC LIMIT 1",
                         DB_ARGS(DB_TEXT(run), DB_INT(order)), out, err);
}
