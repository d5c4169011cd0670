#include "storage/index/blobs.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "storage/index/bases.h"
#include "storage/index/db.h"
#include "storage/index/states.h"

void blobs_read_row(const struct db_row *row, struct blob_row *out)
{
    struct bytes digest = db_row_blob(row, 1);

    *out = (struct blob_row){.seq = db_row_int(row, 0),
                             .size = (size_t)db_row_int(row, 2),
                             .checksum = (uint64_t)db_row_int(row, 3),
                             .encoding = (enum codec_kind)db_row_int(row, 4),
                             .damaged = db_row_int(row, 6) != 0,
                             .stored_size = (size_t)db_row_int(row, 7),
                             .stored_checksum = (uint64_t)db_row_int(row, 8),
                             .bases = {db_row_int(row, 9), db_row_int(row, 10)}};
    if (digest.size == DIGEST_SIZE)
        memcpy(out->digest.bytes, digest.data, DIGEST_SIZE);
    snprintf(out->key, sizeof out->key, "%s", db_row_text(row, 5));
}

static int keep_row(const struct db_row *row, void *out, struct error *err)
{
    (void)err;
    blobs_read_row(row, out);
    return 0;
}

int blobs_find(struct db *db, const struct digest *digest, struct blob_row *out, struct error *err)
{
    *out = (struct blob_row){0};
    return db_query(db, "SELECT " BLOB_COLUMNS " FROM blobs b WHERE b.digest = $1",
                    DB_ARGS(DB_BLOB(digest->bytes, DIGEST_SIZE)), keep_row, out, err);
}

static int keep_totals(const struct db_row *row, void *context, struct error *err)
{
    struct blob_totals *totals = context;

    (void)err;
    totals->stored_bytes = (uint64_t)db_row_int(row, 0);
    totals->blob_count = (uint64_t)db_row_int(row, 1);
    totals->generation = db_row_int(row, 2);
    totals->saved_bytes[CODEC_PLANES] = (uint64_t)db_row_int(row, 3);
    totals->saved_bytes[CODEC_DIFFERENCE] = (uint64_t)db_row_int(row, 4);
    totals->saved_bytes[CODEC_CAST] = (uint64_t)db_row_int(row, 5);
    return 0;
}

int blobs_read_totals(struct db *db, struct blob_totals *out, struct error *err)
{
    *out = (struct blob_totals){0};
    return db_query(db, SQL_READ_TOTALS, NULL, keep_totals, out, err);
}

int blobs_write_totals(struct db *db, const struct blob_totals *totals, struct error *err)
{
    const uint64_t *saved = totals->saved_bytes;

    return db_run(db, SQL_WRITE_TOTALS,
                  DB_ARGS(DB_INT(totals->stored_bytes), DB_INT(totals->blob_count),
                          DB_INT(totals->generation), DB_INT(saved[CODEC_PLANES]),
                          DB_INT(saved[CODEC_DIFFERENCE]), DB_INT(saved[CODEC_CAST])),
                  NULL, err);
}

/* `sign` is 1 for a row that comes, and -1 for one that goes. */
static void count(struct blob_totals *totals, const struct blob_row *row, int64_t sign)
{
    totals->blob_count += (uint64_t)sign;
    totals->stored_bytes += (uint64_t)sign * row->stored_size;
    if (row->encoding <= CODEC_CAST)
        totals->saved_bytes[row->encoding] += (uint64_t)sign * (row->size - row->stored_size);
}

/* Following the clock keeps generations rising even after an older index was restored. */
int64_t blobs_next_generation(struct blob_totals *totals)
{
    int64_t *last = &totals->generation, least = clock_now_ms() * 1000;

    *last = *last < least ? least : *last + 1;
    return *last;
}

/* A transaction that changes nothing is not synced, so this changes something. */
int blobs_raise_barrier(struct db *db, struct error *err)
{
    return db_run(db, "UPDATE totals SET barriers = barriers + 1", NULL, NULL, err);
}

int blobs_doom_object(struct db *db, const char *key, struct error *err)
{
    return db_run(db, "INSERT INTO doomed_objects VALUES ($1) ON CONFLICT DO NOTHING",
                  DB_ARGS(DB_TEXT(key)), NULL, err);
}

static int release_bases(struct db *db, const struct blob_row *row, struct blob_totals *totals,
                         struct error *err)
{
    for (size_t i = 0; i < CODEC_MAX_BASES; i++) {
        if (row->bases[i] && blobs_release(db, row->bases[i], totals, err) < 0)
            return -1;
    }
    return 0;
}

static struct db_value number_if(bool present, uint64_t number)
{
    return present ? DB_INT(number) : DB_NULL;
}

int blobs_replace(struct db *db, const struct blob_row *old, const struct blob_row *replacement,
                  struct blob_totals *totals, struct error *err)
{
    bool encoded = replacement->encoding != CODEC_RAW;
    const int64_t *bases = replacement->bases;

    count(totals, old, -1);
    count(totals, replacement, 1);
    if ((old->key[0] && blobs_doom_object(db, old->key, err) < 0) ||
        db_run(db,
               "UPDATE blobs SET size = $2, checksum = $3, storage_key = $4, generation = $5,"
               " encoding = $6, stored_size = $7, stored_checksum = $8, base = $9,"
               " second_base = $10, damaged = 0 WHERE seq = $1",
               DB_ARGS(DB_INT(old->seq), DB_INT(replacement->size), DB_INT(replacement->checksum),
                       DB_TEXT(replacement->key[0] ? replacement->key : NULL),
                       DB_INT(blobs_next_generation(totals)), DB_INT(replacement->encoding),
                       number_if(encoded, replacement->stored_size),
                       number_if(encoded, replacement->stored_checksum),
                       number_if(bases[0], (uint64_t)bases[0]),
                       number_if(bases[1], (uint64_t)bases[1])),
               NULL, err) < 0)
        return -1;
    /* The versions that have the blob are due for compression again. */
    if (old->encoding != CODEC_RAW &&
        db_run(db,
               "DELETE FROM compressions WHERE state = " SQL_COMPRESSED " AND version IN (SELECT"
               " f.version FROM refs r CROSS JOIN files f WHERE r.blob = $1 AND f.seq = r.file)",
               DB_ARGS(DB_INT(old->seq)), NULL, err) < 0)
        return -1;
    return release_bases(db, old, totals, err);
}

struct unreferenced {
    struct blob_row row;
    bool is_base;
};

static int keep_unreferenced(const struct db_row *row, void *context, struct error *err)
{
    struct unreferenced *blob = context;

    (void)err;
    blobs_read_row(row, &blob->row);
    blob->is_base = db_row_int(row, BLOB_COLUMN_COUNT) != 0;
    return 0;
}

int blobs_release(struct db *db, int64_t seq, struct blob_totals *totals, struct error *err)
{
    static const char SQL[] =
        "SELECT " BLOB_COLUMNS ", CASE WHEN " SQL_B_IS_BASE " THEN 1 ELSE 0 END FROM blobs b"
        " WHERE b.seq = $1 AND NOT EXISTS (SELECT 1 FROM refs WHERE blob = $1)";
    const struct db_value *args = DB_ARGS(DB_INT(seq));
    struct unreferenced blob = {0};

    if (db_query(db, SQL, args, keep_unreferenced, &blob, err) < 0)
        return -1;
    if (blob.row.seq == 0)
        return 0;
    if (blob.is_base)
        return db_run(db, "UPDATE blobs SET unjudged = 1 WHERE seq = $1", args, NULL, err);
    count(totals, &blob.row, -1);
    if (db_run(db, "DELETE FROM blobs WHERE seq = $1", args, NULL, err) < 0 ||
        (blob.row.key[0]
             ? blobs_doom_object(db, blob.row.key, err)
             : db_run(db, "DELETE FROM blob_data WHERE blob = $1", args, NULL, err)) < 0)
        return -1;
    return release_bases(db, &blob.row, totals, err);
}

struct blob_query {
    const struct digest *digest;
    struct blob_row *row;
    struct buffer *data;
};

static int keep_data(const struct db_row *row, void *data, struct error *err)
{
    struct bytes bytes = db_row_blob(row, 0);

    return buffer_append(data, bytes.data, bytes.size, err);
}

static int look_up(struct db *db, void *context, struct error *err)
{
    const struct blob_query *lookup = context;

    if (blobs_find(db, lookup->digest, lookup->row, err) < 0)
        return -1;
    if (!lookup->data || lookup->row->seq == 0 || lookup->row->key[0])
        return 0;
    buffer_clear(lookup->data);
    return db_query(db, "SELECT data FROM blob_data WHERE blob = $1",
                    DB_ARGS(DB_INT(lookup->row->seq)), keep_data, lookup->data, err);
}

int index_blob_find(struct index *index, const struct digest *digest, struct blob_row *out,
                    struct buffer *data, struct error *err)
{
    return db_transact(index, DB_READ, look_up, &(struct blob_query){digest, out, data}, err);
}

static int look_up_alike(struct db *db, void *context, struct error *err)
{
    struct blob_row *row = context;

    row->seq = 0;
    return db_query(db,
                    "SELECT " BLOB_COLUMNS " FROM blobs b WHERE b.checksum = $1 "
                    "AND b.storage_key IS NOT NULL AND b.size = $2 AND b.damaged = 0 "
                    "AND b.encoding = 0 LIMIT 1",
                    DB_ARGS(DB_INT(row->checksum), DB_INT(row->size)), keep_row, row, err);
}

int index_blob_find_alike(struct index *index, size_t size, uint64_t checksum, struct blob_row *out,
                          struct error *err)
{
    *out = (struct blob_row){.size = size, .checksum = checksum};
    return db_transact(index, DB_READ, look_up_alike, out, err);
}

static int mark(struct db *db, void *context, struct error *err)
{
    const struct blob_row *row = context;

    /* Backups leave a damaged blob out, so one that is sound again must count as new. */
    if (db_run(db, "UPDATE totals SET generation = generation + 1", NULL, NULL, err) < 0)
        return -1;
    return db_run(db,
                  "UPDATE blobs SET damaged = $2, generation = (SELECT generation FROM totals) "
                  "WHERE seq = $1 AND COALESCE(storage_key, '') = $3",
                  DB_ARGS(DB_INT(row->seq), DB_INT(row->damaged), DB_TEXT(row->key)), NULL, err);
}

int index_blob_mark(struct index *index, const struct blob_row *row, bool damaged,
                    struct error *err)
{
    struct blob_row marked = *row;

    marked.damaged = damaged;
    return db_transact(index, DB_WRITE_FREE, mark, &marked, err);
}

static int read_totals(struct db *db, void *out, struct error *err)
{
    return blobs_read_totals(db, out, err);
}

int index_blob_totals(struct index *index, struct blob_totals *out, struct error *err)
{
    return db_transact(index, DB_READ, read_totals, out, err);
}

static int raise_barrier(struct db *db, void *context, struct error *err)
{
    (void)context;
    return blobs_raise_barrier(db, err);
}

int index_barrier(struct index *index, struct error *err)
{
    return db_transact(index, DB_WRITE_FREE, raise_barrier, NULL, err);
}
