#include "storage/index/inventories.h"

#include "storage/index/rows.h"

int index_stats_find(struct index *index, int64_t version, const struct digest *model,
                     struct buffer *out, bool *found, struct error *err)
{
    return rows_load_bytes(index, "SELECT body FROM model_stats WHERE version = $1 AND model = $2",
                           DB_ARGS(DB_INT(version), DB_BLOB(model->bytes, DIGEST_SIZE)), out, found,
                           err);
}

int index_stats_put(struct index *index, int64_t version, const struct digest *model,
                    struct bytes body, struct error *err)
{
    return rows_change(
        index, DB_WRITE_LAZY,
        "INSERT INTO model_stats (version, model, body) SELECT seq, $2, $3 FROM versions"
        " WHERE seq = $1 AND state = " SQL_COMMITTED " ON CONFLICT DO NOTHING",
        DB_ARGS(DB_INT(version), DB_BLOB(model->bytes, DIGEST_SIZE), DB_BLOB(body.data, body.size)),
        NULL, err);
}

static int put_inventory(struct db *db, void *context, struct error *err)
{
    const struct inventory_row *row = context;
    struct digest digest = digest_of(row->body.data, row->body.size);
    int64_t changed;

    if (db_run(db,
               "UPDATE versions SET inventory = $2, nan_count = $3, weightless = $4"
               " WHERE seq = $1 AND state = " SQL_COMMITTED " AND inventory IS NULL",
               DB_ARGS(DB_INT(row->version), DB_BLOB(digest.bytes, DIGEST_SIZE),
                       row->nan_count < 0 ? DB_NULL : DB_INT(row->nan_count),
                       DB_INT(row->weightless)),
               &changed, err) < 0)
        return -1;
    if (!changed)
        return 0;
    if (row->norms.size > 0 &&
        db_run(db, "INSERT INTO weight_norms (version, body) VALUES ($1, $2)",
               DB_ARGS(DB_INT(row->version), DB_BLOB(row->norms.data, row->norms.size)), NULL,
               err) < 0)
        return -1;
    return db_run(db, "INSERT INTO inventories (version, body) VALUES ($1, $2)",
                  DB_ARGS(DB_INT(row->version), DB_BLOB(row->body.data, row->body.size)), NULL,
                  err);
}

/* Retention frees no space until this is written, so it must work on a full disk. */
int index_inventory_put(struct index *index, const struct inventory_row *row, struct error *err)
{
    if (db_transact(index, DB_WRITE_LAZY, put_inventory, (void *)row, err) == 0)
        return 0;
    if (err->kind != ERROR_NO_SPACE)
        return -1;
    return db_transact(index, DB_WRITE_FREE, put_inventory, (void *)row, err);
}

int index_inventory_next(struct index *index, const char *run, int64_t below,
                         struct version_row *out, struct error *err)
{
    struct arena arena = {0};
    struct version_row *rows;
    size_t count;
    int rc = rows_load_versions(
        index,
        SELECT_VERSIONS " WHERE v.seq = (SELECT MAX(seq) FROM versions WHERE state = " SQL_COMMITTED
                        "  AND inventory IS NULL AND seq < $2 AND ($1 = '' OR run = $1))",
        DB_ARGS(DB_TEXT(run ? run : ""), DB_INT(below)), &arena, &rows, &count, err);

    if (rc == 0)
        *out = count ? rows[0] : (struct version_row){0};
    arena_release(&arena);
    return rc;
}

int index_weightless_unknown(struct index *index, struct arena *arena, struct version_row **rows,
                             size_t *count, struct error *err)
{
    return rows_load_versions(index,
                              SELECT_VERSIONS " WHERE v.state = " SQL_COMMITTED
                                              " AND v.inventory IS NULL AND v.weightless = 2",
                              NULL, arena, rows, count, err);
}

int index_weightless_put(struct index *index, int64_t version, bool weightless, struct error *err)
{
    return rows_change(index, DB_WRITE_LAZY, "UPDATE versions SET weightless = $2 WHERE seq = $1",
                       DB_ARGS(DB_INT(version), DB_INT(weightless)), NULL, err);
}
