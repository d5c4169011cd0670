/* Rows of `blobs`. Each index_* call is one transaction.
 *
 * A blob gets its first reference in the transaction that adds it. It goes in the one that leaves
 * it with no reference and no dependant (see bases.h), so no blob is ever unused. */
#ifndef STORAGE_INDEX_BLOBS_H
#define STORAGE_INDEX_BLOBS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "codecs/codec.h"
#include "storage/blobs/key.h"

struct db;
struct index;

struct blob_row {
    int64_t seq; /* 0 if there is no such blob. */
    struct digest digest;
    size_t size, stored_size; /* Of its plain bytes, and of its object. */
    uint64_t checksum, stored_checksum;
    enum codec_kind encoding;
    int64_t bases[CODEC_MAX_BASES]; /* Their `seq`, or 0. */
    char key[OBJECT_KEY_SIZE];      /* Empty if the bytes are in the index. */
    bool damaged;
};

struct blob_totals {
    uint64_t stored_bytes, blob_count;
    uint64_t saved_bytes[CODEC_CAST + 1]; /* By each encoding. */
    int64_t generation;
};

/* `data`, which may be NULL, gets the bytes of a blob that lives in the index. */
int index_blob_find(struct index *index, const struct digest *digest, struct blob_row *out,
                    struct buffer *data, struct error *err);
/* Some sound, raw object of that size and checksum. Other bytes can be made to have them too. */
int index_blob_find_alike(struct index *index, size_t size, uint64_t checksum, struct blob_row *out,
                          struct error *err);
/* Does nothing if the blob has moved to another object since `row` was read. */
int index_blob_mark(struct index *index, const struct blob_row *row, bool damaged,
                    struct error *err);
int index_blob_totals(struct index *index, struct blob_totals *out, struct error *err);
/* Makes every earlier lazy transaction durable. */
int index_barrier(struct index *index, struct error *err);

/* For the index's other modules, inside a transaction. */

#define SQL_STORED_SIZE(blob) "COALESCE(" blob ".stored_size, " blob ".size)"
#define BLOB_COLUMNS                                                                               \
    "b.seq, b.digest, b.size, b.checksum, b.encoding, b.storage_key, b.damaged, "                  \
    "COALESCE(b.stored_size, b.size), COALESCE(b.stored_checksum, b.checksum), b.base, "           \
    "b.second_base"

enum { BLOB_COLUMN_COUNT = 11 };

#define SQL_READ_TOTALS                                                                            \
    "SELECT stored_bytes, blob_count, generation, saved_by_planes, saved_by_differences,"          \
    " saved_by_casts FROM totals"
#define SQL_WRITE_TOTALS                                                                           \
    "UPDATE totals SET stored_bytes = $1, blob_count = $2, generation = $3,"                       \
    " saved_by_planes = $4, saved_by_differences = $5, saved_by_casts = $6"

struct db_row;
void blobs_read_row(const struct db_row *row, struct blob_row *out);
int blobs_find(struct db *db, const struct digest *digest, struct blob_row *out, struct error *err);
/* A transaction that changes blobs reads the totals first, and writes them last. */
int blobs_read_totals(struct db *db, struct blob_totals *out, struct error *err);
int blobs_write_totals(struct db *db, const struct blob_totals *totals, struct error *err);
/* The generation of a new object. */
int64_t blobs_next_generation(struct blob_totals *totals);

/* Gives `old` the object, encoding and bases of `replacement`, and lets go of those that it had. */
int blobs_replace(struct db *db, const struct blob_row *old, const struct blob_row *replacement,
                  struct blob_totals *totals, struct error *err);
/* For a blob that has lost a reference or a dependant: removes it if it has neither left, and then
 * does the same for its bases. */
int blobs_release(struct db *db, int64_t seq, struct blob_totals *totals, struct error *err);
int blobs_raise_barrier(struct db *db, struct error *err);
/* Leaves the object for the collector to remove. */
int blobs_doom_object(struct db *db, const char *key, struct error *err);

#endif
