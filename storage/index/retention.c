#include "storage/index/retention.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/endian.h"
#include "base/table.h"
#include "storage/index/rows.h"

#define POLICY_COLUMNS "keep_last, keep_every_minutes, best_count, best_score, best_highest"

struct retention_pass {
    const char *run;
    struct retention_policy policy;
    retention_choose_fn *choose;
    struct row_list commits;
    struct table inventories; /* From a digest to a place in `distinct`. */
    struct row_list distinct;
    bool weigh, final;
    struct table doomed; /* By seq. */
    uint64_t freed_bytes;
    /* The blob whose users a preview is reading, and its size while all of them are doomed. */
    int64_t blob;
    uint64_t blob_bytes;
};

static int read_policy(const struct db_row *row, void *context, struct error *err)
{
    struct retention_policy *policy = context;

    (void)err;
    *policy = (struct retention_policy){
        .keep_last = (uint64_t)db_row_int(row, 0),
        .keep_every_minutes = (uint64_t)db_row_int(row, 1),
        .keep_best = {.count = (uint64_t)db_row_int(row, 2), .highest = db_row_int(row, 4) != 0},
    };
    snprintf(policy->keep_best.score, sizeof policy->keep_best.score, "%s", db_row_text(row, 3));
    return 0;
}

static int load_policy(struct db *db, void *context, struct error *err)
{
    struct retention_pass *pass = context;

    pass->policy = (struct retention_policy){0};
    return db_query(db, "SELECT " POLICY_COLUMNS " FROM retention WHERE run = $1",
                    DB_ARGS(DB_TEXT(pass->run)), read_policy, &pass->policy, err);
}

int index_retention_get(struct index *index, const char *run, struct retention_policy *out,
                        struct error *err)
{
    struct retention_pass pass = {.run = run};

    if (db_transact(index, DB_READ, load_policy, &pass, err) < 0)
        return -1;
    *out = pass.policy;
    return 0;
}

bool retention_policy_is_set(const struct retention_policy *policy)
{
    return policy->keep_last || policy->keep_every_minutes || policy->keep_best.count;
}

const char *retention_policy_etag(const struct retention_policy *policy,
                                  char etag[RETENTION_ETAG_SIZE])
{
    const struct retention_best *best = &policy->keep_best;
    int length = snprintf(etag, RETENTION_ETAG_SIZE, "%" PRIu64 "-%" PRIu64, policy->keep_last,
                          policy->keep_every_minutes);

    if (best->count)
        snprintf(etag + length, RETENTION_ETAG_SIZE - (size_t)length, "-%" PRIu64 "-%s-%" PRIx64,
                 best->count, best->highest ? "max" : "min",
                 endian_load_u64le(digest_of(best->score, strlen(best->score)).bytes));
    return retention_policy_is_set(policy) ? etag : NULL;
}

int retention_policy_check(const struct retention_policy *policy, const char *run,
                           struct precondition precondition, struct error *err)
{
    char etag[RETENTION_ETAG_SIZE];

    return precondition_check(precondition, retention_policy_etag(policy, etag),
                              "retention policy of run", run, err);
}

struct policy_change {
    const char *run;
    const struct retention_policy *policy;
    struct precondition precondition;
    bool existed;
};

static int put_policy(struct db *db, void *context, struct error *err)
{
    const struct policy_change *change = context;
    const struct retention_policy *policy = change->policy;
    struct retention_pass before = {.run = change->run};

    if (load_policy(db, &before, err) < 0 ||
        retention_policy_check(&before.policy, change->run, change->precondition, err) < 0)
        return -1;
    db_count_write(db);
    return db_run(db,
                  "INSERT INTO retention (run, " POLICY_COLUMNS ") VALUES ($1, $2, $3, $4, $5, $6)"
                  " ON CONFLICT (run) DO UPDATE SET keep_last = $2, keep_every_minutes = $3,"
                  " best_count = $4, best_score = $5, best_highest = $6,"
                  " due = CASE WHEN retention.keep_last = $2 AND retention.keep_every_minutes = $3"
                  " AND retention.best_count = $4 AND retention.best_score = $5"
                  " AND retention.best_highest = $6 THEN retention.due ELSE 0 END",
                  DB_ARGS(DB_TEXT(change->run), DB_INT(policy->keep_last),
                          DB_INT(policy->keep_every_minutes), DB_INT(policy->keep_best.count),
                          DB_TEXT(policy->keep_best.score), DB_INT(policy->keep_best.highest)),
                  NULL, err);
}

int index_retention_put(struct index *index, const char *run, const struct retention_policy *policy,
                        struct precondition precondition, struct error *err)
{
    struct policy_change change = {.run = run, .policy = policy, .precondition = precondition};

    return db_transact(index, DB_WRITE_FREE, put_policy, &change, err);
}

static int delete_policy(struct db *db, void *context, struct error *err)
{
    struct policy_change *change = context;
    struct retention_pass before = {.run = change->run};

    if (load_policy(db, &before, err) < 0)
        return -1;
    change->existed = retention_policy_is_set(&before.policy);
    if (!change->existed)
        return 0;
    if (retention_policy_check(&before.policy, change->run, change->precondition, err) < 0)
        return -1;
    db_count_write(db);
    return db_run(db, "DELETE FROM retention WHERE run = $1", DB_ARGS(DB_TEXT(change->run)), NULL,
                  err);
}

int index_retention_delete(struct index *index, const char *run, struct precondition precondition,
                           bool *existed, struct error *err)
{
    struct policy_change change = {.run = run, .precondition = precondition};

    if (db_transact(index, DB_WRITE_FREE, delete_policy, &change, err) < 0)
        return -1;
    *existed = change.existed;
    return 0;
}

int retention_spare(struct db *db, int64_t version, int64_t span_ms, struct error *err)
{
    int64_t now;

    if (db_now(db, &now, err) < 0)
        return -1;
    return db_run(db,
                  "INSERT INTO reads (version, spared_until) SELECT seq, $2 FROM versions"
                  " WHERE seq = $1 ON CONFLICT (version) DO UPDATE SET spared_until = $2"
                  " WHERE reads.spared_until < $2",
                  DB_ARGS(DB_INT(version), DB_INT(now + span_ms)), NULL, err);
}

static int add_inventory(const struct db_row *row, void *context, struct error *err)
{
    struct retention_pass *pass = context;
    struct arena *arena = pass->commits.arena;
    struct bytes digest = db_row_blob(row, 0), body = db_row_blob(row, 1);
    struct retention_inventory *inventory = row_list_add(&pass->distinct, sizeof *inventory, err);
    const void *key = arena_copy(arena, digest.data, digest.size, err);

    if (!inventory || !key || !(body.data = arena_copy(arena, body.data, body.size, err)))
        return -1;
    *inventory = (struct retention_inventory){.body = body};
    return table_put(&pass->inventories, key, digest.size, pass->distinct.count - 1, err);
}

static int add_commit(const struct db_row *row, void *context, struct error *err)
{
    struct retention_pass *pass = context;
    struct retention_candidate *commit = row_list_add(&pass->commits, sizeof *commit, err);
    struct bytes digest = db_row_blob(row, VERSION_COLUMN_COUNT + 2);
    size_t place;

    if (!commit)
        return -1;
    *commit = (struct retention_candidate){
        .tagged = db_row_int(row, VERSION_COLUMN_COUNT) > 0,
        .weightless = db_row_int(row, VERSION_COLUMN_COUNT + 1) == 1,
        .spared = db_row_int(row, VERSION_COLUMN_COUNT + 3) > 0,
        .score = rows_read_real(row, VERSION_COLUMN_COUNT + 4),
    };
    rows_read_version(row, &commit->row);
    if (digest.size > 0 && table_get(&pass->inventories, digest.data, digest.size, &place))
        commit->inventory = (struct retention_inventory *)pass->distinct.items + place;
    return 0;
}

static int choose_commits(struct db *db, struct retention_pass *pass, struct error *err)
{
    int64_t now;
    int rc;

    if (db_now(db, &now, err) < 0)
        return -1;
    pass->commits.count = 0;
    pass->distinct = (struct row_list){.arena = pass->commits.arena};
    rc = db_query(db,
                  "SELECT v.inventory, i.body FROM versions v CROSS JOIN inventories i"
                  " WHERE i.version = v.seq AND v.seq IN (SELECT MAX(seq) FROM versions"
                  "  WHERE run = $1 AND state = " SQL_COMMITTED " GROUP BY inventory)",
                  DB_ARGS(DB_TEXT(pass->run)), add_inventory, pass, err);
    if (rc == 0)
        rc = db_query(
            db,
            "SELECT " VERSION_COLUMNS ","
            " (SELECT COUNT(*) FROM tags t WHERE t.version = v.seq), v.weightless,"
            " v.inventory, (SELECT COUNT(*) FROM reads r WHERE r.version = v.seq"
            " AND r.spared_until > $2),"
            " (SELECT s.value FROM scores s WHERE s.version = v.seq AND s.name = $3)"
            " FROM versions v WHERE v.run = $1 AND v.state = " SQL_COMMITTED
            " ORDER BY v.commit_order",
            DB_ARGS(DB_TEXT(pass->run), DB_INT(now), DB_TEXT(pass->policy.keep_best.score)),
            add_commit, pass, err);
    table_release(&pass->inventories);
    if (rc == 0)
        pass->final = pass->choose(&pass->policy, pass->commits.items, pass->commits.count);
    return rc;
}

static int add_run(const struct db_row *row, void *runs, struct error *err)
{
    return buffer_printf(runs, err, "%s", db_row_text(row, 0)) < 0
               ? -1
               : buffer_append(runs, "", 1, err);
}

static int list_due(struct db *db, void *runs, struct error *err)
{
    buffer_clear(runs);
    return db_query(db, "SELECT run FROM retention WHERE due = 1", NULL, add_run, runs, err);
}

int index_retention_due(struct index *index, struct buffer *runs, struct error *err)
{
    return db_transact(index, DB_READ, list_due, runs, err);
}

#define SELECT_DUE "SELECT due FROM retention WHERE run = $1"

static int apply(struct db *db, void *context, struct error *err)
{
    struct retention_pass *pass = context;
    const struct db_value *run = DB_ARGS(DB_TEXT(pass->run));
    int64_t due;

    pass->commits.count = 0;
    if (db_query_int(db, SELECT_DUE, run, 0, &due, err) < 0)
        return -1;
    if (!due)
        return 0;
    if (load_policy(db, pass, err) < 0 || choose_commits(db, pass, err) < 0)
        return -1;
    for (size_t i = 0; i < pass->commits.count; i++) {
        const struct retention_candidate *commits = pass->commits.items;

        if (!commits[i].kept &&
            db_run(db,
                   "UPDATE versions SET state = " SQL_DELETED ", updated_at = $2 WHERE seq = $1",
                   DB_ARGS(DB_INT(commits[i].row.seq), DB_INT(clock_now_ms())), NULL, err) < 0)
            return -1;
    }
    return pass->final ? db_run(db, "UPDATE retention SET due = 0 WHERE run = $1", run, NULL, err)
                       : 0;
}

int index_retention_apply(struct index *index, const char *run, retention_choose_fn *choose,
                          struct arena *arena, struct retention_outcome *out, struct error *err)
{
    struct retention_pass pass = {.run = run, .choose = choose, .commits.arena = arena};
    int64_t due;

    /* Most runs have no policy, and finding that out needs no turn at writing. */
    if (rows_load_int(index, SELECT_DUE, DB_ARGS(DB_TEXT(run)), &due, err) < 0 ||
        (due && db_transact(index, DB_WRITE_FREE, apply, &pass, err) < 0))
        return -1;
    *out = (struct retention_outcome){pass.commits.items, pass.commits.count, 0};
    return 0;
}

static int weigh_blob_user(const struct db_row *row, void *context, struct error *err)
{
    struct retention_pass *pass = context;
    int64_t version = db_row_int(row, 2);

    (void)err;
    if (db_row_int(row, 0) != pass->blob) {
        pass->freed_bytes += pass->blob_bytes;
        pass->blob = db_row_int(row, 0);
        pass->blob_bytes = (uint64_t)db_row_int(row, 1);
    }
    if (!table_get(&pass->doomed, &version, sizeof version, NULL))
        pass->blob_bytes = 0;
    return 0;
}

static int preview(struct db *db, void *context, struct error *err)
{
    struct retention_pass *pass = context;

    table_release(&pass->doomed);
    pass->freed_bytes = pass->blob_bytes = 0;
    pass->blob = 0;
    if (choose_commits(db, pass, err) < 0)
        return -1;
    for (size_t i = 0; pass->weigh && i < pass->commits.count; i++) {
        const struct retention_candidate *commits = pass->commits.items;

        if (!commits[i].kept &&
            table_put(&pass->doomed, &commits[i].row.seq, sizeof(int64_t), 0, err) < 0)
            return -1;
    }
    if (pass->doomed.count == 0)
        return 0;
    return db_query(db,
                    "SELECT b.seq, b.size, o.seq"
                    " FROM blobs b CROSS JOIN refs r CROSS JOIN files f CROSS JOIN versions o"
                    " WHERE r.blob = b.seq AND f.seq = r.file AND o.seq = f.version"
                    " AND f.state <> " SQL_DROPPED " AND o.state <> " SQL_DELETED " AND b.seq IN"
                    " (SELECT r.blob FROM versions v CROSS JOIN files f CROSS JOIN refs r"
                    "  WHERE v.run = $1 AND f.version = v.seq AND r.file = f.seq) ORDER BY b.seq",
                    DB_ARGS(DB_TEXT(pass->run)), weigh_blob_user, pass, err);
}

int index_retention_preview(struct index *index, const char *run,
                            const struct retention_policy *policy, retention_choose_fn *choose,
                            bool weigh, struct arena *arena, struct retention_outcome *out,
                            struct error *err)
{
    struct retention_pass pass = {
        .run = run, .policy = *policy, .choose = choose, .weigh = weigh, .commits.arena = arena};
    int rc = db_transact(index, DB_READ, preview, &pass, err);

    table_release(&pass.doomed);
    if (rc == 0)
        *out = (struct retention_outcome){pass.commits.items, pass.commits.count,
                                          pass.freed_bytes + pass.blob_bytes};
    return rc;
}
