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

enum { MAX_READERS = 8, WRITER_SIZE = 17, OUTCOME_WAIT_MS = 10 * 1000, OUTCOME_PAUSE_MS = 100 };

/* The key spells "ckptd". Each later statement sees what the lock's last holder committed. */
#define BEGIN_WRITE                                                                                \
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(427004294244)"

/* A replica that freezes with the lock must not hold up the others for long. */
static const char WRITER_SESSION[] =
    "SET idle_in_transaction_session_timeout = '30s'; SET lock_timeout = '60s';" BEGIN_WRITE ";"
    "CREATE TABLE IF NOT EXISTS receipts"
    " (writer TEXT PRIMARY KEY, serial BIGINT NOT NULL, written_at TIMESTAMPTZ NOT NULL);"
    "DELETE FROM receipts WHERE written_at < now() - INTERVAL '1 day'; COMMIT";

struct postgres {
    struct db_driver base;
    char *url;
    /* These two belong to whichever thread has the writing connection. */
    char writer[WRITER_SIZE];
    int64_t serial;
};

struct session {
    struct pg_connection connection;
    struct postgres *postgres;
    bool writes;
};

static int open_session(struct session *session, struct error *err)
{
    if (pg_connection_open(&session->connection, session->postgres->url, err) < 0)
        return -1;
    return session->writes ? pg_script(&session->connection.base, WRITER_SESSION, err) : 0;
}

static void disconnect(struct db *db)
{
    pg_connection_close((struct pg_connection *)db);
    free(db);
}

static int connect_to(struct db_driver *driver, bool writer, struct db **out, struct error *err)
{
    struct session *session = mem_alloc(1, sizeof *session, err);

    if (!session)
        return -1;
    session->connection.base.ops = driver->ops;
    session->postgres = (struct postgres *)driver;
    session->writes = writer;
    if (open_session(session, err) < 0) {
        disconnect(&session->connection.base);
        return -1;
    }
    *out = &session->connection.base;
    return 0;
}

static int begin(struct db *db, enum db_mode mode, struct error *err)
{
    return pg_script(
        db, mode == DB_READ ? "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" : BEGIN_WRITE, err);
}

static void rollback(struct db *db)
{
    struct error ignored;

    if (!db->broken && pg_script(db, "ROLLBACK", &ignored) < 0)
        db->broken = true;
}

/* Opening a writer's session waits for the lock, so the transaction in doubt has ended by then.
 * A transaction id would not do: one that never reached the log is given out again after a crash.
 */
static int read_receipt(struct session *session, int64_t *serial, struct error *err)
{
    pg_connection_close(&session->connection);
    if (open_session(session, err) < 0)
        return -1;
    return db_query_int(&session->connection.base, "SELECT serial FROM receipts WHERE writer = $1",
                        DB_ARGS(DB_TEXT(session->postgres->writer)), 0, serial, err);
}

static int learn_outcome(struct session *session, struct error *err)
{
    int64_t give_up = clock_steady_us() + OUTCOME_WAIT_MS * 1000, serial = 0;

    while (read_receipt(session, &serial, err) < 0) {
        session->connection.base.broken = true;
        if (clock_steady_us() > give_up)
            return error_set_code(err, CODE_OUTCOME_UNKNOWN,
                                  "PostgreSQL went away during a commit, which may have happened; "
                                  "repeat the request: %s",
                                  err->message);
        clock_sleep_ms(OUTCOME_PAUSE_MS);
    }
    if (serial == session->postgres->serial)
        return 0;
    return error_set_code(err, CODE_INDEX_UNAVAILABLE,
                          "PostgreSQL went away before a commit; repeat the request");
}

static int commit(struct db *db, struct error *err)
{
    struct session *session = (struct session *)db;
    struct postgres *postgres = session->postgres;
    char sql[256];

    if (!session->writes)
        return pg_script(db, "COMMIT", err);
    snprintf(sql, sizeof sql,
             "INSERT INTO receipts VALUES ('%s', %" PRId64 ", now()) ON CONFLICT (writer)"
             " DO UPDATE SET serial = excluded.serial, written_at = excluded.written_at; COMMIT",
             postgres->writer, ++postgres->serial);
    if (pg_script(db, sql, err) == 0)
        return 0;
    return db->broken ? learn_outcome(session, err) : -1;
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
