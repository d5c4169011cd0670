#include "storage/postgres/driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/mem.h"
#include "base/metrics.h"
#include "base/text.h"
#include "storage/postgres/connection.h"

enum { MAX_READERS = 8, WRITER_SIZE = 17, SQL_ROOM = 256 };
enum {
    COMMIT_WAIT_MS = 5 * 1000,   /* After this, a commit is in doubt and its writer stalled. */
    OUTCOME_WAIT_MS = 10 * 1000, /* From the start of a commit until its outcome is unknown. */
    OUTCOME_PAUSE_MS = 100,
    TURN_WAIT_MS = 60 * 1000,
    READ_ONLY_STAY_MS = 10 * 1000,
};

#define WRITE_LOCK "427004294244" /* It spells "ckptd". */

/* A replica that freezes with the lock must not hold up the others for long. */
static const char WRITER_SESSION[] =
    "SET idle_in_transaction_session_timeout = '30s'; SET lock_timeout = '1s'";

/* Each later statement sees what the lock's last holder committed. */
static const char BEGIN_WRITE[] = "BEGIN ISOLATION LEVEL READ COMMITTED;"
                                  "SELECT pg_advisory_xact_lock(" WRITE_LOCK ");"
                                  "SET LOCAL lock_timeout = '60s'";

struct postgres {
    struct db_driver base;
    char *url;
    /* The rest belongs to whichever thread has the writing connection. */
    char writer[WRITER_SIZE];
    int64_t serial;
    bool has_committed;
    bool held_up; /* The last wait for the lock or for a commit ran out. */
};

struct session {
    struct pg_connection connection;
    const struct postgres *postgres;
    struct postgres *writing; /* The same, in the session that writes; otherwise NULL. */
    int64_t opened_us;
};

static int open_session(struct session *session, struct error *err)
{
    pg_connection_close(&session->connection);
    session->opened_us = clock_steady_us();
    if (pg_connection_open(&session->connection, session->postgres->url, session->writing, err) < 0)
        return -1;
    return session->writing ? pg_script(&session->connection.base, WRITER_SESSION, err) : 0;
}

static void disconnect(struct db *db)
{
    pg_connection_close((struct pg_connection *)db);
    free(db);
}

static int new_session(const struct db_driver *driver, struct postgres *writing, struct db **out,
                       struct error *err)
{
    struct session *session = mem_alloc(1, sizeof *session, err);

    if (!session)
        return -1;
    session->connection.base.ops = driver->ops;
    session->postgres = (const struct postgres *)driver;
    session->writing = writing;
    if (open_session(session, err) < 0) {
        disconnect(&session->connection.base);
        return -1;
    }
    *out = &session->connection.base;
    return 0;
}

static int connect_to(struct db_driver *driver, bool writer, struct db **out, struct error *err)
{
    return new_session(driver, writer ? (struct postgres *)driver : NULL, out, err);
}

int postgres_connect_aside(const struct db_driver *driver, struct db **out, struct error *err)
{
    return new_session(driver, NULL, out, err);
}

static int has_table(struct db *db, const char *name, bool *out, struct error *err)
{
    int64_t found = 0;

    if (db_query_int(db,
                     "SELECT COUNT(*) FROM pg_tables"
                     " WHERE tablename = $1 AND schemaname = current_schema()",
                     DB_ARGS(DB_TEXT(name)), 0, &found, err) < 0)
        return -1;
    *out = found > 0;
    return 0;
}

static int read_clock(struct db *db, int64_t *ms, struct error *err)
{
    return db_query_int(db, "SELECT " POSTGRES_NOW_MS, NULL, 0, ms, err);
}

static void rollback(struct db *db)
{
    struct error ignored;

    if (!db->broken && pg_script(db, "ROLLBACK", &ignored) < 0)
        db->broken = true;
}

/* A commit keeps the lock while it waits for a standby, even if its replica has hung up. */
static int check_standby(struct db *db, struct error *err)
{
    int64_t stalled = 0;

    if (db_query_int(db,
                     "SELECT COUNT(*) FROM pg_stat_activity a JOIN pg_locks l USING (pid)"
                     " WHERE a.wait_event = 'SyncRep' AND a.datname = current_database()"
                     " AND a.query_start < now() - $1 * INTERVAL '1 ms' AND l.locktype = 'advisory'"
                     " AND (l.classid::BIGINT << 32) + l.objid::BIGINT = " WRITE_LOCK,
                     DB_ARGS(DB_INT(COMMIT_WAIT_MS)), 0, &stalled, err) < 0)
        return -1;
    if (stalled)
        return error_set_code(err, CODE_INDEX_UNAVAILABLE,
                              "PostgreSQL is waiting for its synchronous standby, and nothing can "
                              "be written until that is back");
    return 0;
}

/* Begins a write transaction. It waits in short spells, to look at the lock's holder in between. */
static int take_turn(struct session *session, struct error *err)
{
    int64_t give_up = clock_steady_us() + (int64_t)TURN_WAIT_MS * 1000;
    struct db *db = &session->connection.base;
    bool *held_up = &session->writing->held_up;

    do {
        if (*held_up && check_standby(db, err) < 0)
            return -1;
        *held_up = pg_script(db, BEGIN_WRITE, err) < 0;
        if (!*held_up)
            return 0;
        rollback(db);
    } while (!db->broken && err->kind == ERROR_UNAVAILABLE && clock_steady_us() < give_up);
    return -1;
}

/* It asks first, because even CREATE TABLE IF NOT EXISTS needs the right to create. */
static int prepare_receipts(struct db *db, struct error *err)
{
    bool exists = false;

    if (has_table(db, "receipts", &exists, err) < 0)
        return -1;
    return pg_script(db,
                     exists ? "DELETE FROM receipts WHERE written_at < now() - INTERVAL '1 day'"
                            : "CREATE TABLE receipts (writer TEXT PRIMARY KEY,"
                              " serial BIGINT NOT NULL, written_at TIMESTAMPTZ NOT NULL)",
                     err);
}

static int begin_write(struct session *session, struct error *err)
{
    if (take_turn(session, err) < 0)
        return -1;
    return session->writing->has_committed ? 0 : prepare_receipts(&session->connection.base, err);
}

/* A primary that is read-only may have been replaced, so its readers look for another at times. */
static int begin_read(struct session *session, struct error *err)
{
    const char *read_only =
        PQparameterStatus(session->connection.handle, "default_transaction_read_only");

    if (read_only && !strcmp(read_only, "on") &&
        clock_steady_us() - session->opened_us > (int64_t)READ_ONLY_STAY_MS * 1000 &&
        open_session(session, err) < 0)
        return -1;
    return pg_script(&session->connection.base, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
                     err);
}

static int begin(struct db *db, enum db_mode mode, struct error *err)
{
    struct session *session = (struct session *)db;

    return mode == DB_READ ? begin_read(session, err) : begin_write(session, err);
}

/* Sends `sql`, which ends in COMMIT. A failure that leaves the connection broken is one in doubt.
 * When a wait for the standby is cancelled, PostgreSQL reports success and only adds a warning. */
static int send_commit(struct session *session, const char *sql, struct error *err)
{
    struct pg_connection *connection = &session->connection;
    int rc;

    connection->warned = false;
    connection->silence_ms = COMMIT_WAIT_MS;
    rc = pg_script(&connection->base, sql, err);
    connection->silence_ms = PG_SILENCE_MS;
    if (connection->warned) {
        connection->base.broken = true;
        rc = error_set_code(err, CODE_INDEX_UNAVAILABLE,
                            "its wait for the synchronous standby was cut short");
    }
    session->writing->has_committed |= rc == 0;
    session->writing->held_up = connection->base.broken;
    return rc;
}

/* The transaction in doubt has ended once this one has the lock. Its receipt may be on the primary
 * alone, so it counts only when a write that comes after it has reached the standby.
 * A transaction id would not do: one that never reached the log is given out again after a crash.
 */
static int confirm_receipt(struct session *session, int64_t *found, struct error *err)
{
    char sql[SQL_ROOM];

    snprintf(sql, sizeof sql,
             "UPDATE receipts SET written_at = now() WHERE writer = '%s' AND serial = %" PRId64,
             session->writing->writer, session->writing->serial);
    if (session->connection.base.broken && open_session(session, err) < 0)
        return -1;
    if (begin_write(session, err) < 0 ||
        pg_script_count(&session->connection.base, sql, found, err) < 0)
        return -1;
    return *found ? send_commit(session, "COMMIT", err) : 0;
}

static int learn_outcome(struct session *session, int64_t give_up, struct error *err)
{
    int64_t found = 0;

    while (confirm_receipt(session, &found, err) < 0) {
        if (clock_steady_us() > give_up)
            return error_set_code(err, CODE_OUTCOME_UNKNOWN,
                                  "PostgreSQL did not confirm a commit, which may have happened; "
                                  "repeat the request: %s",
                                  err->message);
        rollback(&session->connection.base);
        clock_sleep_ms(OUTCOME_PAUSE_MS);
    }
    if (found)
        return 0;
    return error_set_code(err, CODE_INDEX_UNAVAILABLE,
                          "PostgreSQL went away before a commit; repeat the request");
}

static int commit(struct db *db, struct error *err)
{
    int64_t give_up = clock_steady_us() + (int64_t)OUTCOME_WAIT_MS * 1000;
    struct session *session = (struct session *)db;
    char sql[SQL_ROOM];

    if (!session->writing)
        return pg_script(db, "COMMIT", err);
    snprintf(sql, sizeof sql,
             "INSERT INTO receipts VALUES ('%s', %" PRId64 ", now()) ON CONFLICT (writer)"
             " DO UPDATE SET serial = excluded.serial, written_at = excluded.written_at; COMMIT",
             session->writing->writer, ++session->writing->serial);
    if (send_commit(session, sql, err) == 0)
        return 0;
    return db->broken ? learn_outcome(session, give_up, err) : -1;
}

/* A kept connection may have died unseen, and a new one then works at once. A database that is
 * really away is the client's to wait for. */
static bool retry(struct db_driver *driver, struct db *db, enum db_mode mode, unsigned attempt,
                  struct error *err)
{
    bool again = attempt == 1 && err->code == CODE_INDEX_UNAVAILABLE;

    (void)driver;
    (void)db;
    (void)mode;
    metrics_add(COUNTER_REMOTE_RETRIES, again);
    return again;
}

static void free_driver(struct db_driver *driver)
{
    free(((struct postgres *)driver)->url);
    free(driver);
}

static const struct db_ops OPS = {
    .free = free_driver,
    .connect = connect_to,
    .disconnect = disconnect,
    .begin = begin,
    .commit = commit,
    .rollback = rollback,
    .retry = retry,
    .statement = pg_statement,
    .script = pg_script,
    .has_table = has_table,
    .now = read_clock,
    .row_is_null = pg_row_is_null,
    .row_int = pg_row_int,
    .row_text = pg_row_text,
    .row_blob = pg_row_blob,
};

/* libpq's own message would quote the URL, password and all. */
static int check_url(const char *url, struct error *err)
{
    bool is_url = text_starts_with(url, "postgres://") || text_starts_with(url, "postgresql://");
    PQconninfoOption *options = is_url ? PQconninfoParse(url, NULL) : NULL;

    if (!options)
        return error_set(err, ERROR_BAD_REQUEST,
                         "--index takes postgres://USER:PASSWORD@HOST/DATABASE, with any odd "
                         "character percent-encoded");
    PQconninfoFree(options);
    return 0;
}

int postgres_driver_open(const char *url, struct db_driver **out, struct error *err)
{
    uint8_t writer[WRITER_SIZE / 2];
    struct postgres *postgres;

    if (check_url(url, err) < 0 || random_fill(writer, sizeof writer, err) < 0)
        return -1;
    postgres = mem_alloc(1, sizeof *postgres, err);
    if (!postgres)
        return -1;
    postgres->base = (struct db_driver){
        .ops = &OPS,
        .max_readers = MAX_READERS,
        .serial_key = "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
        .bytes = "BYTEA",
        .name_text = "TEXT COLLATE \"C\"",
    };
    hex_encode(writer, sizeof writer, postgres->writer);
    postgres->url = mem_strdup(url, err);
    if (!postgres->url) {
        free_driver(&postgres->base);
        return -1;
    }
    *out = &postgres->base;
    return 0;
}
