#include "storage/index/compressions.h"

#include "base/clock.h"
#include "storage/index/rows.h"

enum { RETRY_MS = 10 * 60 * 1000, REVISIT_MS = 24 * 3600 * 1000 };

#define V_IS_TAGGED "EXISTS (SELECT 1 FROM tags t WHERE t.version = v.seq)"
/* Here and below, $1 is `settled_at`. */
#define V_STAYS_RAW                                                                                \
    "(v.state < " SQL_COMMITTED " OR v.committed_at > $1 OR " V_IS_TAGGED                          \
    " OR NOT EXISTS (SELECT 1 FROM versions u WHERE u.run = v.run AND u.state = " SQL_COMMITTED    \
    " AND u.commit_order > v.commit_order AND u.weightless = 0))"
/* The newest files come first, so a frozen layer is settled by the first of its many versions. */
#define B_STAYS_RAW                                                                                \
    "(SELECT 1 FROM refs r CROSS JOIN files f CROSS JOIN versions v WHERE r.blob = b.seq"          \
    " AND f.seq = r.file AND v.seq = f.version AND f.state <> " SQL_DROPPED                        \
    " AND v.state <> " SQL_DELETED " AND " V_STAYS_RAW                                             \
    " ORDER BY r.file DESC LIMIT 1) IS NOT NULL"

static int add_due(const struct db_row *row, void *list, struct error *err)
{
    struct due_version *due = row_list_add(list, sizeof *due, err);

    if (due)
        *due =
            (struct due_version){db_row_int(row, 0), db_row_int(row, 1) == STORED_COMPRESSION_RAW};
    return due ? 0 : -1;
}

int index_compressions_due(struct index *index, int64_t settled_at, bool all, struct arena *arena,
                           struct due_version **rows, size_t *count, struct error *err)
{
    static const char SQL[] =
        "SELECT w.seq, w.wanted FROM (SELECT v.seq, v.run, v.commit_order, CASE WHEN " V_STAYS_RAW
        " THEN " SQL_RAW " ELSE " SQL_COMPRESSED " END AS wanted FROM versions v"
        " WHERE v.state = " SQL_COMMITTED " AND (v.committed_at <= $1 OR " V_IS_TAGGED ")) w"
        " LEFT JOIN compressions c ON c.version = w.seq WHERE c.version IS NULL OR c.due_at <= $2"
        " OR c.state NOT IN (" SQL_UNFINISHED ", w.wanted) ORDER BY w.run, w.commit_order";
    struct row_list list = {.arena = arena};

    if (rows_load_list(index, SQL,
                       DB_ARGS(DB_INT(settled_at), DB_INT(all ? INT64_MAX : clock_now_ms())),
                       add_due, &list, err) < 0)
        return -1;
    *rows = list.items;
    *count = list.count;
    return 0;
}

struct claim {
    int64_t version;
    const char *owner;
    bool yield;
    int64_t changed;
};

static int begin(struct db *db, void *context, struct error *err)
{
    struct claim *claim = context;
    struct db_value version = DB_INT(claim->version), owner = DB_TEXT(claim->owner);
    int64_t now = 0, taken = 0;

    claim->changed = 0;
    if (claim->yield &&
        (db_now(db, &now, err) < 0 ||
         db_query_int(db,
                      "SELECT 1 FROM compressions c CROSS JOIN owners o CROSS JOIN versions v"
                      " WHERE c.owner <> '' AND c.owner <> $2 AND o.owner = c.owner"
                      " AND o.expires_at > $3 AND v.seq = c.version"
                      " AND v.run = (SELECT run FROM versions WHERE seq = $1)",
                      DB_ARGS(version, owner, DB_INT(now)), 0, &taken, err) < 0))
        return -1;
    if (taken)
        return 0;
    return db_run(db,
                  "INSERT INTO compressions SELECT seq, " SQL_UNFINISHED ", 0, $2 FROM versions"
                  " WHERE seq = $1 AND state = " SQL_COMMITTED " ON CONFLICT (version)"
                  " DO UPDATE SET state = excluded.state, due_at = 0, owner = excluded.owner",
                  DB_ARGS(version, owner), &claim->changed, err);
}

int index_compression_begin(struct index *index, int64_t version, const char *owner, bool yield,
                            bool *begun, struct error *err)
{
    struct claim claim = {version, owner, yield, 0};

    if (db_transact(index, DB_WRITE_LAZY, begin, &claim, err) < 0)
        return -1;
    *begun = claim.changed > 0;
    return 0;
}

int index_compression_end(struct index *index, struct due_version version, bool finished,
                          struct error *err)
{
    int state = version.stays_raw ? STORED_COMPRESSION_RAW : STORED_COMPRESSION_COMPRESSED;

    return rows_change(
        index, DB_WRITE_LAZY,
        "UPDATE compressions SET state = $2, due_at = $3, owner = '' WHERE version = $1",
        DB_ARGS(DB_INT(version.seq), DB_INT(finished ? state : STORED_COMPRESSION_UNFINISHED),
                DB_INT(clock_now_ms() + (finished ? REVISIT_MS : RETRY_MS))),
        NULL, err);
}

/* If each of a blob's many files asked whether it stays raw, the time would be quadratic. The first
 * of them comes right after the blob's twin, and the last is the last to keep it raw. */
#define FILE_2_IS_FIRST_OR_LAST_OF_B                                                               \
    "$2 IN ((SELECT MIN(file) FROM refs WHERE blob = b.seq),"                                      \
    " (SELECT MAX(file) FROM refs WHERE blob = b.seq))"

/* With the subqueries inside the join, PostgreSQL would read all blobs for each file. */
int index_blobs_to_compress(struct index *index, int64_t file, int64_t settled_at,
                            struct arena *arena, struct digest_list *out, struct error *err)
{
    return bases_load_digests(
        index,
        "WITH untried AS MATERIALIZED (SELECT b.seq, b.digest, b.size FROM refs own"
        " CROSS JOIN blobs b WHERE own.file = $2 AND b.seq = own.blob AND b.encoding = 0"
        " AND b.storage_key IS NOT NULL AND b.incompressible = 0 AND b.damaged = 0)"
        " SELECT b.digest, b.size FROM untried b WHERE CASE WHEN " FILE_2_IS_FIRST_OR_LAST_OF_B
        " THEN NOT (" B_STAYS_RAW ") END",
        DB_ARGS(DB_INT(settled_at), DB_INT(file)), arena, out, err);
}

int index_blobs_compressed(struct index *index, int64_t version, struct arena *arena,
                           struct digest_list *out, struct error *err)
{
    return bases_load_digests(
        index,
        "SELECT b.digest, b.size FROM blobs b WHERE b.encoding <> 0 AND b.seq IN"
        " (SELECT r.blob FROM files f CROSS JOIN refs r WHERE f.version = $1"
        " AND f.state = " SQL_WHOLE " AND r.file = f.seq)",
        DB_ARGS(DB_INT(version)), arena, out, err);
}

int index_versions_before(struct index *index, const struct version_row *version, size_t limit,
                          struct arena *arena, struct version_row **rows, size_t *count,
                          struct error *err)
{
    return rows_load_versions(
        index,
        SELECT_VERSIONS
        " WHERE v.run = $1 AND v.state = " SQL_COMMITTED
        " AND v.commit_order < $2 AND v.weightless <> 1 ORDER BY v.commit_order DESC LIMIT $3",
        DB_ARGS(DB_TEXT(version->run), DB_INT(version->commit_order), DB_INT(limit)), arena, rows,
        count, err);
}

int compressions_stays_raw(struct db *db, int64_t blob, int64_t settled_at, bool *out,
                           struct error *err)
{
    int64_t found = 0;

    if (db_query_int(db, "SELECT 1 FROM blobs b WHERE b.seq = $2 AND " B_STAYS_RAW,
                     DB_ARGS(DB_INT(settled_at), DB_INT(blob)), 0, &found, err) < 0)
        return -1;
    *out = found != 0;
    return 0;
}
