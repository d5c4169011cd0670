#include "storage/index/view_digests.h"

#include <string.h>

#include "storage/index/rows.h"

struct view_digest_row {
    int64_t version;
    const char *etag;
    struct digest digest;
    bool found;
};

static int read_digest(const struct db_row *row, void *context, struct error *err)
{
    struct view_digest_row *entry = context;
    struct bytes stored = db_row_blob(row, 0);

    if (stored.size != DIGEST_SIZE)
        return error_set(err, ERROR_DAMAGED, "the index holds a malformed digest of a view");
    memcpy(entry->digest.bytes, stored.data, DIGEST_SIZE);
    entry->found = true;
    return 0;
}

static int find(struct db *db, void *context, struct error *err)
{
    struct view_digest_row *entry = context;

    entry->found = false;
    return db_query(db, "SELECT digest FROM view_digests WHERE version = $1 AND etag = $2",
                    DB_ARGS(DB_INT(entry->version), DB_TEXT(entry->etag)), read_digest, entry, err);
}

int index_view_digest_find(struct index *index, int64_t version, const char *etag,
                           struct digest *out, bool *found, struct error *err)
{
    struct view_digest_row entry = {.version = version, .etag = etag};

    if (db_transact(index, DB_READ, find, &entry, err) < 0)
        return -1;
    *out = entry.digest;
    *found = entry.found;
    return 0;
}

/* Losing it in a power cut only means computing it again. */
int index_view_digest_put(struct index *index, int64_t version, const char *etag,
                          const struct digest *digest, struct error *err)
{
    return rows_change(
        index, DB_WRITE_LAZY,
        "INSERT INTO view_digests (version, etag, digest) SELECT seq, $2, $3 FROM versions"
        " WHERE seq = $1 AND state = " SQL_COMMITTED " ON CONFLICT DO NOTHING",
        DB_ARGS(DB_INT(version), DB_TEXT(etag), DB_BLOB(digest->bytes, DIGEST_SIZE)), NULL, err);
}
