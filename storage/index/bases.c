#include "storage/index/bases.h"

#include <string.h>

#include "storage/index/compressions.h"
#include "storage/index/rows.h"

#define D_DEPENDS_ON_1 SQL_DEPENDS_ON("d", "$1")

struct digest_query {
    const char *sql;
    const struct db_value *args;
    struct arena *arena;
    struct digest_list before, *list;
};

static int add_digest(const struct db_row *row, void *context, struct error *err)
{
    const struct digest_query *query = context;
    struct digest_list *list = query->list;
    struct bytes digest = db_row_blob(row, 0);

    if (digest.size != DIGEST_SIZE)
        return error_set(err, ERROR_DAMAGED, "the index has a damaged blob row; run ckptd fsck");
    if (arena_reserve(query->arena, &list->items, &list->capacity, list->count + 1,
                      sizeof *list->items, err) < 0)
        return -1;
    memcpy(list->items[list->count++].bytes, digest.data, DIGEST_SIZE);
    list->bytes += (uint64_t)db_row_int(row, 1);
    return 0;
}

static int list_digests(struct db *db, void *context, struct error *err)
{
    struct digest_query *query = context;

    query->list->count = query->before.count;
    query->list->bytes = query->before.bytes;
    return db_query(db, query->sql, query->args, add_digest, query, err);
}

int bases_load_digests(struct index *index, const char *sql, const struct db_value *args,
                       struct arena *arena, struct digest_list *out, struct error *err)
{
    return db_transact(index, DB_READ, list_digests,
                       &(struct digest_query){sql, args, arena, *out, out}, err);
}

struct family_query {
    const char *sql; /* Selects the base. */
    const struct db_value *args;
    enum codec_kind last_counted; /* Dependants in a later encoding are left out. */
    struct blob_family *family;
};

static int keep_base(const struct db_row *row, void *family, struct error *err)
{
    (void)err;
    blobs_read_row(row, &((struct blob_family *)family)->base);
    return 0;
}

static int add_dependant(const struct db_row *row, void *context, struct error *err)
{
    struct blob_family *family = context;

    (void)err;
    family->dependants++;
    family->dependant_bytes += (uint64_t)db_row_int(row, 0);
    family->dependant_stored_bytes += (uint64_t)db_row_int(row, 1);
    return 0;
}

static int find_family(struct db *db, void *context, struct error *err)
{
    const struct family_query *query = context;

    *query->family = (struct blob_family){0};
    if (db_query(db, query->sql, query->args, keep_base, query->family, err) < 0)
        return -1;
    return db_query(db,
                    "SELECT d.size, d.stored_size FROM blobs d WHERE " D_DEPENDS_ON_1
                    " AND d.encoding <= $2",
                    DB_ARGS(DB_INT(query->family->base.seq), DB_INT(query->last_counted)),
                    add_dependant, query->family, err);
}

int index_family_of(struct index *index, const struct digest *twin, struct blob_family *out,
                    struct error *err)
{
    struct family_query query = {
        "SELECT " BLOB_COLUMNS " FROM blobs t CROSS JOIN blobs b WHERE t.digest = $1"
        " AND t.encoding <> $2 AND b.seq = COALESCE(t.base, t.seq)",
        DB_ARGS(DB_BLOB(twin->bytes, DIGEST_SIZE), DB_INT(CODEC_CAST)), CODEC_DIFFERENCE, out};

    return db_transact(index, DB_READ, find_family, &query, err);
}

int index_family_unjudged(struct index *index, int64_t after, struct blob_family *out,
                          struct error *err)
{
    struct family_query query = {"SELECT " BLOB_COLUMNS " FROM blobs b WHERE b.unjudged = 1"
                                 " AND b.seq > $1 ORDER BY b.seq LIMIT 1",
                                 DB_ARGS(DB_INT(after)), CODEC_CAST, out};

    return db_transact(index, DB_READ, find_family, &query, err);
}

int index_family_judged(struct index *index, const struct blob_family *family, struct error *err)
{
    return rows_change(index, DB_WRITE_LAZY,
                       "UPDATE blobs SET unjudged = 0 WHERE seq = $1"
                       " AND $2 = (SELECT COUNT(*) FROM blobs d WHERE " D_DEPENDS_ON_1 ")",
                       DB_ARGS(DB_INT(family->base.seq), DB_INT(family->dependants)), NULL, err);
}

int index_family_members(struct index *index, int64_t base, struct arena *arena,
                         struct digest_list *out, struct error *err)
{
    static const char SQL[] =
        "SELECT d.digest, d.size FROM blobs d WHERE " D_DEPENDS_ON_1
        " AND NOT EXISTS (SELECT 1 FROM refs WHERE blob = $1) AND " SQL_IS_LIVE("d.seq", "");

    return bases_load_digests(index, SQL, DB_ARGS(DB_INT(base)), arena, out, err);
}

struct row_change {
    const struct blob_row *old, *replacement;
    int64_t settled_at;
    bool done;
};

static int keeps_depth(struct db *db, const struct row_change *change, bool *out, struct error *err)
{
    const struct blob_row *replacement = change->replacement;
    int64_t blob = change->old->seq, found = 0;
    /* The one encoding that its dependants may have, and the last that its bases may have. */
    int64_t above = replacement->encoding == CODEC_DIFFERENCE ? CODEC_CAST : CODEC_RAW;
    int64_t below = replacement->encoding == CODEC_CAST ? CODEC_DIFFERENCE : CODEC_PLANES;

    if (replacement->bases[0] &&
        db_query_int(db, "SELECT 1 FROM blobs d WHERE " D_DEPENDS_ON_1 " AND d.encoding <> $2",
                     DB_ARGS(DB_INT(blob), DB_INT(above)), 0, &found, err) < 0)
        return -1;
    *out = !found;
    for (size_t i = 0; *out && i < CODEC_MAX_BASES && replacement->bases[i]; i++) {
        if (db_query_int(db,
                         "SELECT 1 FROM blobs WHERE seq = $1 AND seq <> $2 AND damaged = 0"
                         " AND encoding <= $3",
                         DB_ARGS(DB_INT(replacement->bases[i]), DB_INT(blob), DB_INT(below)), 0,
                         &found, err) < 0)
            return -1;
        *out = found != 0;
    }
    return 0;
}

static int recode(struct db *db, void *context, struct error *err)
{
    struct row_change *change = context;
    const struct blob_row *replacement = change->replacement;
    bool allowed = true, stays_raw = false;
    struct blob_totals totals;
    struct blob_row row;

    if (blobs_find(db, &change->old->digest, &row, err) < 0)
        return -1;
    /* The row has the new key if the transaction runs again after its reply was lost. */
    change->done = strcmp(row.key, replacement->key) == 0;
    if (change->done || row.seq == 0 || strcmp(row.key, change->old->key) != 0)
        return 0;
    if (change->settled_at != RECODE_REGARDLESS &&
        (keeps_depth(db, change, &allowed, err) < 0 ||
         (replacement->encoding != CODEC_RAW &&
          compressions_stays_raw(db, row.seq, change->settled_at, &stays_raw, err) < 0)))
        return -1;
    if (!allowed || stays_raw)
        return 0;
    change->done = true;
    if (blobs_read_totals(db, &totals, err) < 0 ||
        blobs_replace(db, &row, replacement, &totals, err) < 0)
        return -1;
    return blobs_write_totals(db, &totals, err);
}

/* It is a counted write: an index that lost it would name an object that is gone. */
int index_blob_recode(struct index *index, const struct blob_row *old,
                      const struct blob_row *replacement, int64_t settled_at, bool *done,
                      struct error *err)
{
    struct row_change change = {old, replacement, settled_at, false};

    if (db_transact(index, DB_WRITE, recode, &change, err) < 0)
        return -1;
    *done = change.done;
    return 0;
}

int index_blob_mark_incompressible(struct index *index, int64_t blob, struct error *err)
{
    return rows_change(index, DB_WRITE_LAZY, "UPDATE blobs SET incompressible = 1 WHERE seq = $1",
                       DB_ARGS(DB_INT(blob)), NULL, err);
}
