#include "storage/index/garbage.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "storage/index/blobs.h"
#include "storage/index/driver.h"
#include "storage/index/rows.h"

/* Rows per transaction: few enough that uploads hardly wait, and that the reserve has room. */
enum { REMOVAL_BATCH = 256 };

/* The first test is needless, but it lets SQLite use the index of unfinished files. */
#define FILE_IS(table, state) table ".state <> " SQL_WHOLE " AND " table ".state = " state

int index_version_is_live(struct index *index, int64_t version, bool *out, struct error *err)
{
    int64_t live;

    if (rows_load_int(index, "SELECT 1 FROM versions WHERE seq = $1 AND state <> " SQL_DELETED,
                      DB_ARGS(DB_INT(version)), &live, err) < 0)
        return -1;
    *out = live != 0;
    return 0;
}

/* $1 is this process, and another lives if its row lasts beyond $2. */
#define OWNER_IS_DEAD                                                                              \
    "files.owner <> $1 AND NOT EXISTS "                                                            \
    "(SELECT 1 FROM owners o WHERE o.owner = files.owner AND o.expires_at > $2)"

struct survivor {
    const char *owner;
    bool alone;
};

static int end_dead_uploads(struct db *db, void *context, struct error *err)
{
    const struct survivor *survivor = context;
    int64_t now = INT64_MAX;

    if (!survivor->alone && db_now(db, &now, err) < 0)
        return -1;
    const struct db_value *args = DB_ARGS(DB_TEXT(survivor->owner), DB_INT(now));

    if (db_run(db,
               "UPDATE versions SET state = " SQL_DELETED " WHERE state = " SQL_STAGED
               " AND EXISTS (SELECT 1 FROM files "
               "WHERE files.version = versions.seq AND files.owner <> '' AND " OWNER_IS_DEAD ")",
               args, NULL, err) < 0)
        return -1;
    return db_run(
        db,
        "UPDATE files SET state = CASE WHEN bytes >= 0 AND received > 0 THEN " SQL_INTERRUPTED
        " ELSE " SQL_DROPPED " END WHERE " FILE_IS("files", SQL_ARRIVING) " AND " OWNER_IS_DEAD,
        args, NULL, err);
}

int index_end_dead_uploads(struct index *index, const char *owner, bool alone, struct error *err)
{
    struct survivor survivor = {owner, alone};

    return db_transact(index, DB_WRITE_FREE, end_dead_uploads, &survivor, err);
}

#define IS_IDLE "state IN (" SQL_STAGED ", " SQL_OPEN ") AND updated_at < $1"

int index_expire(struct index *index, int64_t before, int64_t *count, struct error *err)
{
    const struct db_value *args = DB_ARGS(DB_INT(before));

    if (rows_load_int(index, "SELECT 1 FROM versions WHERE " IS_IDLE " LIMIT 1", args, count, err) <
        0)
        return -1;
    if (*count == 0)
        return 0;
    return rows_change(index, DB_WRITE_FREE,
                       "UPDATE versions SET state = " SQL_DELETED " WHERE " IS_IDLE, args, count,
                       err);
}

/* $1 is the time. */
#define UNLEASED(version)                                                                          \
    "NOT EXISTS (SELECT 1 FROM leases l WHERE l.version = " version " AND l.expires_at > $1)"
#define F_IS_UNLEASED UNLEASED("f.version")
#define V_IS_UNLEASED UNLEASED("v.seq")
#define F_IS_DROPPED FILE_IS("f", SQL_DROPPED)

static int add_garbage(const struct db_row *row, void *context, struct error *err)
{
    struct garbage_list *list = context;

    if (mem_reserve(&list->items, &list->capacity, list->count + 1, sizeof *list->items, err) < 0)
        return -1;
    list->items[list->count++] = (struct garbage){db_row_int(row, 0), db_row_int(row, 1)};
    return 0;
}

static int list_garbage(struct db *db, void *context, struct error *err)
{
    static const char SQL[] =
        "SELECT f.version, f.seq FROM files f WHERE " F_IS_DROPPED " AND " F_IS_UNLEASED
        " UNION ALL SELECT v.seq, 0 FROM versions v WHERE v.state = " SQL_DELETED
        " AND " V_IS_UNLEASED;
    int64_t now = 0;

    ((struct garbage_list *)context)->count = 0;
    if (db_now(db, &now, err) < 0)
        return -1;
    return db_query(db, SQL, DB_ARGS(DB_INT(now)), add_garbage, context, err);
}

int index_garbage_list(struct index *index, struct garbage_list *out, struct error *err)
{
    return db_transact(index, DB_READ, list_garbage, out, err);
}

struct measure {
    garbage_held_fn *held;
    void *context;
    uint64_t total;
    int64_t blob;     /* The one whose references are being read. */
    uint64_t counted; /* What `total` includes for it. */
};

static int measure_reference(const struct db_row *row, void *context, struct error *err)
{
    struct measure *measure = context;

    (void)err;
    if (db_row_int(row, 0) != measure->blob) {
        measure->blob = db_row_int(row, 0);
        measure->counted = (uint64_t)db_row_int(row, 1);
        measure->total += measure->counted;
    }
    if (measure->counted > 0 &&
        (db_row_int(row, 3) == 0 || measure->held(measure->context, db_row_int(row, 2)))) {
        measure->total -= measure->counted;
        measure->counted = 0;
    }
    return 0;
}

#define NEEDED_BY_GARBAGE                                                                          \
    SQL_NEEDED("SELECT blob FROM refs WHERE file IN (SELECT f.seq FROM files f"                    \
               " WHERE " F_IS_DROPPED " UNION ALL SELECT seq FROM files WHERE version IN"          \
               " (SELECT seq FROM versions WHERE state = " SQL_DELETED "))")
#define REACHED_FROM_NEEDED SQL_REACHED("SELECT seq FROM needed")

static int measure_garbage(struct db *db, void *context, struct error *err)
{
    static const char SQL[] =
        "WITH RECURSIVE " NEEDED_BY_GARBAGE ", " REACHED_FROM_NEEDED
        " SELECT b.seq, COALESCE(b.stored_size, b.size), v.seq, CASE WHEN (f.state = " SQL_DROPPED
        " OR v.state = " SQL_DELETED ") AND " V_IS_UNLEASED " THEN 1 ELSE 0 END"
        " FROM reached x CROSS JOIN blobs b CROSS JOIN refs r CROSS JOIN files f"
        " CROSS JOIN versions v WHERE b.seq = x.base AND r.blob = x.seq AND f.seq = r.file"
        " AND v.seq = f.version ORDER BY b.seq";
    struct measure *measure = context;
    int64_t now = 0;

    measure->total = 0;
    measure->blob = 0;
    if (db_now(db, &now, err) < 0)
        return -1;
    return db_query(db, SQL, DB_ARGS(DB_INT(now)), measure_reference, measure, err);
}

int index_garbage_measure(struct index *index, garbage_held_fn *held, void *context, uint64_t *out,
                          struct error *err)
{
    struct measure measure = {.held = held, .context = context};

    if (db_transact(index, DB_READ, measure_garbage, &measure, err) < 0)
        return -1;
    *out = measure.total;
    return 0;
}

struct garbage_removal {
    const struct garbage *items;
    size_t count, done;
    struct db *db;
    size_t allowance; /* Rows that this transaction may still remove. */
    struct blob_totals totals;
    uint64_t freed_bytes;
    int64_t blobs[REMOVAL_BATCH]; /* Those that just lost a reference. */
    size_t blob_count;
};

static int note_unreferenced(const struct db_row *row, void *context, struct error *err)
{
    struct garbage_removal *removal = context;

    if (removal->blob_count == REMOVAL_BATCH)
        return error_set(err, ERROR_DAMAGED, "the index repeats references; run ckptd fsck");
    removal->blobs[removal->blob_count++] = db_row_int(row, 0);
    return 0;
}

/* Here and below, *gone is false if the allowance ran out first. */
static int remove_file(struct garbage_removal *removal, int64_t file, bool *gone, struct error *err)
{
    const struct db_value *args = DB_ARGS(DB_INT(file));

    removal->blob_count = 0;
    if (db_query(removal->db,
                 "DELETE FROM refs WHERE file = $1 AND blob IN "
                 "(SELECT blob FROM refs WHERE file = $1 LIMIT $2) RETURNING blob",
                 DB_ARGS(DB_INT(file), DB_INT(removal->allowance)), note_unreferenced, removal,
                 err) < 0)
        return -1;
    for (size_t i = 0; i < removal->blob_count; i++) {
        if (blobs_release(removal->db, removal->blobs[i], &removal->totals, err) < 0)
            return -1;
    }
    *gone = removal->blob_count < removal->allowance;
    if (!*gone)
        return 0;
    removal->allowance -= removal->blob_count + 1;
    if (db_run(removal->db, "DELETE FROM file_records WHERE file = $1", args, NULL, err) < 0)
        return -1;
    return db_run(removal->db, "DELETE FROM files WHERE seq = $1", args, NULL, err);
}

static int remove_version(struct garbage_removal *removal, int64_t version, bool *gone,
                          struct error *err)
{
    static const char *const LAST_ROWS[] = {
        "DELETE FROM version_records WHERE version = $1",
        "DELETE FROM view_digests WHERE version = $1",
        "DELETE FROM inventories WHERE version = $1",
        "DELETE FROM weight_norms WHERE version = $1",
        "DELETE FROM model_stats WHERE version = $1",
        "DELETE FROM scores WHERE version = $1",
        "DELETE FROM leases WHERE version = $1",
        "DELETE FROM reads WHERE version = $1",
        "DELETE FROM compressions WHERE version = $1",
        "DELETE FROM versions WHERE seq = $1",
    };
    const struct db_value *args = DB_ARGS(DB_INT(version));

    for (*gone = true; *gone;) {
        int64_t file = 0;

        if (db_query_int(removal->db, "SELECT seq FROM files WHERE version = $1 LIMIT 1", args, 0,
                         &file, err) < 0)
            return -1;
        if (file == 0)
            break;
        if (remove_file(removal, file, gone, err) < 0)
            return -1;
    }
    for (size_t i = 0; *gone && i < COUNT_OF(LAST_ROWS); i++) {
        if (db_run(removal->db, LAST_ROWS[i], args, NULL, err) < 0)
            return -1;
    }
    removal->allowance -= removal->allowance > 0;
    return 0;
}

static int remove_garbage(struct db *db, void *context, struct error *err)
{
    struct garbage_removal *removal = context;
    uint64_t stored_bytes;

    /* An index that lost this transaction would name objects that are gone. */
    db_count_write(db);
    removal->db = db;
    removal->allowance = REMOVAL_BATCH;
    removal->done = 0;
    if (blobs_read_totals(db, &removal->totals, err) < 0)
        return -1;
    stored_bytes = removal->totals.stored_bytes;
    for (bool gone = true; gone && removal->allowance > 0 && removal->done < removal->count;) {
        const struct garbage *item = &removal->items[removal->done];

        if ((item->file ? remove_file(removal, item->file, &gone, err)
                        : remove_version(removal, item->version, &gone, err)) < 0)
            return -1;
        removal->done += gone;
    }
    removal->freed_bytes = stored_bytes - removal->totals.stored_bytes;
    return blobs_write_totals(db, &removal->totals, err);
}

int index_garbage_remove(struct index *index, const struct garbage *items, size_t count,
                         size_t *done, uint64_t *freed_bytes, struct error *err)
{
    struct garbage_removal removal = {.items = items, .count = count};

    if (db_transact(index, DB_WRITE_FREE, remove_garbage, &removal, err) < 0)
        return -1;
    *done = removal.done;
    *freed_bytes = removal.freed_bytes;
    return 0;
}

struct key_exchange {
    const struct key_batch *given;
    struct key_batch found;
};

static int add_key(const struct db_row *row, void *context, struct error *err)
{
    struct key_batch *batch = context;

    (void)err;
    snprintf(batch->keys[batch->count++], OBJECT_KEY_SIZE, "%s", db_row_text(row, 0));
    return 0;
}

static int exchange_doomed(struct db *db, void *context, struct error *err)
{
    struct key_exchange *exchange = context;

    exchange->found.count = 0;
    for (size_t i = 0; i < exchange->given->count; i++) {
        if (db_run(db, "DELETE FROM doomed_objects WHERE storage_key = $1",
                   DB_ARGS(DB_TEXT(exchange->given->keys[i])), NULL, err) < 0)
            return -1;
    }
    if (db_query(db, "SELECT storage_key FROM doomed_objects LIMIT $1", DB_ARGS(DB_INT(KEY_BATCH)),
                 add_key, &exchange->found, err) < 0)
        return -1;
    /* Healing dooms an object in a lazy transaction. */
    return exchange->found.count > 0 ? blobs_raise_barrier(db, err) : 0;
}

int index_doomed_next(struct index *index, struct key_batch *batch, struct error *err)
{
    struct key_exchange exchange = {.given = batch};

    if (db_transact(index, DB_WRITE_FREE, exchange_doomed, &exchange, err) < 0)
        return -1;
    *batch = exchange.found;
    return 0;
}

#define NEEDED_BY_ONE SQL_NEEDED("SELECT seq FROM blobs WHERE seq = $1")

static int doom_orphans(struct db *db, void *context, struct error *err)
{
    static const char SQL[] = "WITH RECURSIVE " NEEDED_BY_ONE " SELECT 1 FROM needed n"
                              " CROSS JOIN blobs b WHERE b.seq = n.seq AND b.damaged = 1";
    const struct key_batch *batch = ((struct key_exchange *)context)->given;

    for (size_t i = 0; i < batch->count; i++) {
        struct digest digest;
        struct blob_row row;
        int64_t damaged = 0;

        if (!object_key_parse(batch->keys[i], NULL, &digest))
            continue;
        if (blobs_find(db, &digest, &row, err) < 0)
            return -1;
        if (strcmp(row.key, batch->keys[i]) == 0)
            continue;
        /* Another object of a blob that cannot be read may be its last good copy. */
        if (db_query_int(db, SQL, DB_ARGS(DB_INT(row.seq)), 0, &damaged, err) < 0 ||
            (!damaged && blobs_doom_object(db, batch->keys[i], err) < 0))
            return -1;
    }
    return 0;
}

int index_doom_orphans(struct index *index, const struct key_batch *batch, struct error *err)
{
    return db_transact(index, DB_WRITE_FREE, doom_orphans, &(struct key_exchange){.given = batch},
                       err);
}

static int compact(struct db *db, void *more, struct error *err)
{
    return db->ops->compact(db, more, err);
}

int index_compact(struct index *index, bool *more, struct error *err)
{
    *more = false;
    if (!index_driver(index)->ops->compact)
        return 0;
    return db_transact(index, DB_WRITE_FREE, compact, more, err);
}
