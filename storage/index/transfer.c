#include "storage/index/transfer.h"

#include "base/checked.h"
#include "base/digest.h"
#include "base/endian.h"
#include "storage/data_dir.h"
#include "storage/index/blobs.h"
#include "storage/index/pairing.h"
#include "storage/index/write_count.h"

enum { MOST_COLUMNS = 18 };

_Static_assert(STORAGE_FORMAT == 2, "TABLES must list every table and column of the new format");

/* `kinds` has a letter per column: integer, text or bytes. */
#define TABLE(name, kinds, values)                                                                 \
    {                                                                                              \
        "SELECT * FROM " name, "INSERT INTO " name " VALUES (" values ")", kinds                   \
    }
#define UP_TO_4 "$1, $2, $3, $4"
#define UP_TO_9 UP_TO_4 ", $5, $6, $7, $8, $9"

/* Leases, reads, owners, compressions and doomed objects belong to the old store's processes and
 * disk. */
static const struct table_copy {
    const char *select, *insert, *kinds;
} TABLES[] = {
    TABLE("versions", "itttiiiiitiiiiiibi",
          UP_TO_9 ", $10, $11, $12, $13, $14, $15, $16, $17, $18"),
    TABLE("inventories", "ib", "$1, $2"),
    TABLE("weight_norms", "ib", "$1, $2"),
    TABLE("model_stats", "ibb", "$1, $2, $3"),
    TABLE("version_records", "ib", "$1, $2"),
    TABLE("files", "iitiiitibiti", UP_TO_9 ", $10, $11, $12"),
    TABLE("file_records", "ib", "$1, $2"),
    TABLE("blobs", "ibiiitiiiiiiiii", UP_TO_9 ", $10, $11, $12, $13, $14, $15"),
    TABLE("blob_data", "ib", "$1, $2"),
    TABLE("refs", "ii", "$1, $2"),
    TABLE("tags", "tti", "$1, $2, $3"),
    TABLE("retention", "tiiiiti", UP_TO_4 ", $5, $6, $7"),
    TABLE("scores", "iti", "$1, $2, $3"),
    TABLE("meanings", "ttbi", UP_TO_4),
    TABLE("documents", "ittbib", UP_TO_4 ", $5, $6"),
    TABLE("view_digests", "itb", "$1, $2, $3"),
    {SQL_READ_TOTALS, SQL_WRITE_TOTALS, "iiiiii"},
    {"SELECT value FROM settings WHERE name = 'store_id'",
     "UPDATE settings SET value = $1 WHERE name = 'store_id'", "t"},
};

#define CONTINUE_KEYS(name)                                                                        \
    "SELECT setval(pg_get_serial_sequence('" name "', 'seq'), MAX(seq)) FROM " name

static const char *const KEY_SEQUENCES[] = {CONTINUE_KEYS("versions"), CONTINUE_KEYS("files"),
                                            CONTINUE_KEYS("blobs")};

struct table_walk {
    struct db *target; /* NULL if the rows are only summed. */
    const struct table_copy *table;
    uint64_t sum; /* Of each row's hash, so that the order of rows does not matter. */
};

struct transfer {
    struct index *source;
    const char *location; /* NULL for a check. */
};

static struct db_value value_of(const struct db_row *row, int column, char kind)
{
    bool null = db_row_is_null(row, column);
    struct bytes bytes;

    if (kind == 'i')
        return null ? DB_NULL : DB_INT(db_row_int(row, column));
    if (kind == 't')
        return DB_TEXT(null ? NULL : db_row_text(row, column));
    bytes = db_row_blob(row, column);
    return DB_BLOB(null ? NULL : bytes.size ? (const void *)bytes.data : "", bytes.size);
}

static int visit_row(const struct db_row *row, void *context, struct error *err)
{
    struct table_walk *walk = context;
    struct db_value values[MOST_COLUMNS + 1] = {0};
    struct hasher hasher;

    hasher_init(&hasher);
    hasher_add_text(&hasher, walk->table->select);
    for (int i = 0; walk->table->kinds[i]; i++) {
        values[i] = value_of(row, i, walk->table->kinds[i]);
        hasher_add_u64(&hasher, values[i].type);
        hasher_add_u64(&hasher, (uint64_t)values[i].number + values[i].size);
        if (values[i].type == DB_TYPE_TEXT)
            hasher_add_text(&hasher, values[i].data);
        else
            hasher_add(&hasher, values[i].data, values[i].size);
    }
    walk->sum += endian_load_u64le(hasher_finish(&hasher).bytes);
    return walk->target ? db_run(walk->target, walk->table->insert, values, NULL, err) : 0;
}

static int visit_tables(struct db *db, void *context, struct error *err)
{
    struct table_walk *walk = context;

    walk->sum = 0;
    for (walk->table = TABLES; walk->table < TABLES + COUNT_OF(TABLES); walk->table++) {
        if (db_query(db, walk->table->select, NULL, visit_row, walk, err) < 0)
            return -1;
    }
    return 0;
}

static int fill(struct db *db, const struct transfer *transfer, struct error *err)
{
    struct table_walk copied = {.target = db}, found = {0};

    if (db_transact(transfer->source, DB_READ, visit_tables, &copied, err) < 0 ||
        visit_tables(db, &found, err) < 0)
        return -1;
    if (found.sum != copied.sum)
        return error_set(err, ERROR_DAMAGED, "the copied index reads back with other rows");
    for (size_t i = 0; i < COUNT_OF(KEY_SEQUENCES); i++) {
        if (db_run(db, KEY_SEQUENCES[i], NULL, NULL, err) < 0)
            return -1;
    }
    /* The bucket may have the source's witness already. */
    if (write_count_set(db, index_write_count(transfer->source)->reached, err) < 0)
        return -1;
    return pairing_put(db, transfer->location, err);
}

static int check_or_fill(struct db *db, void *context, struct error *err)
{
    const struct transfer *transfer = context;
    struct table_walk wanted = {0}, found = {0};
    int64_t used = 0;

    /* A replica that has the empty index open would go on under its old store id. */
    if (db_query_int(db,
                     "SELECT 1 FROM versions UNION ALL SELECT 1 FROM documents UNION ALL"
                     " SELECT 1 FROM retention UNION ALL SELECT 1 FROM owners LIMIT 1",
                     NULL, 0, &used, err) < 0)
        return -1;
    if (!used)
        return transfer->location ? fill(db, transfer, err) : 0;
    if (db_transact(transfer->source, DB_READ, visit_tables, &wanted, err) < 0 ||
        visit_tables(db, &found, err) < 0)
        return -1;
    if (found.sum != wanted.sum)
        return error_set(err, ERROR_CONFLICT,
                         "the database in --index is in use, or one of the two stores has changed "
                         "since an earlier copy; copy into an empty database");
    return 0;
}

int index_transfer_check(struct index *source, struct index *target, struct error *err)
{
    return db_transact(target, DB_READ, check_or_fill, &(struct transfer){source, NULL}, err);
}

int index_transfer(struct index *source, struct index *target, const char *location,
                   struct error *err)
{
    return db_transact(target, DB_WRITE, check_or_fill, &(struct transfer){source, location}, err);
}
