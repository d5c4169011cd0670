#include "storage/index/offers.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "storage/index/db.h"
#include "storage/index/states.h"

/* A file's and its version's `updated_at` may be this much behind its last write. */
enum { TOUCH_MS = 200 };

struct offering {
    struct blob_offer *offers;
    uint64_t max_bytes;
    struct db *db;
    int64_t now;
    struct blob_totals totals;
    int64_t file; /* The last one that was found to be arriving. */
};

static int touch_file(struct offering *offering, int64_t file, bool *arriving, struct error *err)
{
    struct db *db = offering->db;
    const struct db_value *args = DB_ARGS(DB_INT(file), DB_INT(offering->now));
    int64_t updated_at = 0;

    *arriving = file == offering->file;
    if (*arriving)
        return 0;
    if (db_query_int(db,
                     "SELECT f.updated_at FROM files f JOIN versions v ON v.seq = f.version "
                     "WHERE f.seq = $1 AND f.state = " SQL_ARRIVING " AND v.state <> " SQL_DELETED,
                     DB_ARGS(DB_INT(file)), -1, &updated_at, err) < 0)
        return -1;
    if (updated_at < 0)
        return 0;
    *arriving = true;
    offering->file = file;
    if (offering->now - updated_at < TOUCH_MS)
        return 0;
    if (db_run(db, "UPDATE files SET updated_at = $2 WHERE seq = $1", args, NULL, err) < 0)
        return -1;
    return db_run(
        db,
        "UPDATE versions SET updated_at = $2 "
        "WHERE seq = (SELECT version FROM files WHERE seq = $1) AND state < " SQL_COMMITTED,
        args, NULL, err);
}

static int put_data(struct db *db, int64_t seq, const struct blob_offer *offer, struct error *err)
{
    if (!offer->data)
        return 0;
    return db_run(db,
                  "INSERT INTO blob_data VALUES ($1, $2) "
                  "ON CONFLICT (blob) DO UPDATE SET data = excluded.data",
                  DB_ARGS(DB_INT(seq), DB_BLOB(offer->data, offer->size)), NULL, err);
}

static int add(struct offering *offering, const struct blob_offer *offer, int64_t *seq,
               struct error *err)
{
    if (db_query_int(offering->db,
                     "INSERT INTO blobs (digest, size, checksum, storage_key, generation, "
                     "created_at) VALUES ($1, $2, $3, $4, $5, $6) RETURNING seq",
                     DB_ARGS(DB_BLOB(offer->digest.bytes, DIGEST_SIZE), DB_INT(offer->size),
                             DB_INT(offer->checksum), DB_TEXT(offer->key),
                             DB_INT(blobs_next_generation(&offering->totals)),
                             DB_INT(offering->now)),
                     0, seq, err) < 0)
        return -1;
    offering->totals.stored_bytes += offer->size;
    offering->totals.blob_count++;
    return put_data(offering->db, *seq, offer, err);
}

static int heal(struct offering *offering, const struct blob_offer *offer,
                const struct blob_row *row, struct error *err)
{
    struct blob_row raw = {
        .size = offer->size, .stored_size = offer->size, .checksum = offer->checksum};

    snprintf(raw.key, sizeof raw.key, "%s", offer->key ? offer->key : "");
    if (blobs_replace(offering->db, row, &raw, &offering->totals, err) < 0)
        return -1;
    return put_data(offering->db, row->seq, offer, err);
}

static int is_sound(struct db *db, const struct blob_offer *offer, const struct blob_row *row,
                    bool *out, struct error *err)
{
    bool seen = offer->seen_key && strcmp(row->key, offer->seen_key) == 0;
    int64_t equal = 0;

    *out = false;
    if (row->seq == 0 || row->damaged || row->size != offer->size ||
        row->checksum != offer->checksum)
        return 0;
    if (!offer->data) {
        *out = offer->key ? !seen && row->encoding == CODEC_RAW : seen;
        return 0;
    }
    if (db_query_int(db, "SELECT 1 FROM blob_data WHERE blob = $1 AND data = $2",
                     DB_ARGS(DB_INT(row->seq), DB_BLOB(offer->data, offer->size)), 0, &equal,
                     err) < 0)
        return -1;
    *out = equal != 0;
    return 0;
}

static enum offer_result decide(const struct offering *offering, const struct blob_offer *offer,
                                const struct blob_row *row, bool sound)
{
    if (sound)
        return OFFER_MATCHED;
    if (!offer->data && !offer->key)
        return OFFER_UNMATCHED;
    if (row->seq != 0)
        return OFFER_HEALED;
    if (offering->max_bytes > 0 &&
        offering->totals.stored_bytes + offer->size > offering->max_bytes)
        return OFFER_PAST_CAP;
    return OFFER_ADDED;
}

static int apply_offer(struct offering *offering, struct blob_offer *offer, struct error *err)
{
    struct db *db = offering->db;
    struct blob_row row;
    bool arriving = false, sound = false;

    if (touch_file(offering, offer->file, &arriving, err) < 0 ||
        blobs_find(db, &offer->digest, &row, err) < 0)
        return -1;
    /* The row has this very key if the transaction runs again after its reply was lost. */
    if (offer->key && strcmp(row.key, offer->key) == 0) {
        offer->result = OFFER_ADDED;
        return 0;
    }
    if (is_sound(db, offer, &row, &sound, err) < 0)
        return -1;
    offer->result = arriving ? decide(offering, offer, &row, sound) : OFFER_FILE_ENDED;
    if (offer->result > OFFER_MATCHED)
        return 0;
    if ((offer->result == OFFER_ADDED && add(offering, offer, &row.seq, err) < 0) ||
        (offer->result == OFFER_HEALED && heal(offering, offer, &row, err) < 0))
        return -1;
    return db_run(db, "INSERT INTO refs VALUES ($1, $2) ON CONFLICT DO NOTHING",
                  DB_ARGS(DB_INT(offer->file), DB_INT(row.seq)), NULL, err);
}

static int apply_offers(struct db *db, void *context, struct error *err)
{
    struct offering *offering = context;
    struct blob_totals *totals = &offering->totals;
    int64_t generation;

    offering->db = db;
    offering->now = clock_now_ms();
    offering->file = 0;
    if (blobs_read_totals(db, totals, err) < 0)
        return -1;
    generation = totals->generation;
    for (struct blob_offer *offer = offering->offers; offer; offer = offer->next) {
        if (apply_offer(offering, offer, err) < 0)
            return -1;
    }
    if (totals->generation == generation)
        return 0;
    return blobs_write_totals(db, totals, err);
}

int index_blobs_offer(struct index *index, struct blob_offer *offers, uint64_t max_bytes,
                      struct error *err)
{
    struct offering offering = {.offers = offers, .max_bytes = max_bytes};

    return db_transact(index, DB_WRITE_LAZY, apply_offers, &offering, err);
}
