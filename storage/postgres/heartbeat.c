#include "storage/postgres/heartbeat.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/ticker.h"
#include "storage/postgres/connection.h"
#include "storage/postgres/driver.h"

enum { BEAT_MS = 3 * 1000, LIFETIME_MS = 30 * 1000, RECOVERY_MS = LIFETIME_MS };

/* The table's id keeps apart the stores of one database. Two versions with one key would only wait
 * for each other's readers to be collected. */
#define LOCK_KEY "'leases'::REGCLASS::OID::INTEGER, ($1 % 2147483648)::INTEGER"
#define IS_WRITABLE "(current_setting('transaction_read_only') = 'off')"

struct held_version {
    int64_t version;
    size_t count;
};

struct heartbeat {
    struct cluster base;
    struct index *index;
    const char *owner;
    struct ticker *renewer, *write_prober;
    bool renewal_failed; /* The renewer's own. */
    atomic_bool takes_writes;

    /* It guards the rest, and is held during statements so that they follow the counts' order. */
    pthread_mutex_t lock;
    struct db *db;       /* Kept even when broken, with its locks, until another has them. */
    bool writable;       /* What `db` last said of itself. */
    int64_t troubled_us; /* When leases last may have been lost; 0 if never. */
    struct held_version *holdings;
    size_t count, capacity;
};

static int open_connection(const struct heartbeat *beat, struct db **out, struct error *err)
{
    struct db *db = NULL;
    int64_t standby = 0;

    if (postgres_connect_aside(index_driver(beat->index), &db, err) < 0)
        return -1;
    if (pg_script(db, "SET synchronous_commit = off; SET lock_timeout = '1s'", err) == 0 &&
        db_query_int(db, "SELECT pg_is_in_recovery()", NULL, 0, &standby, err) == 0) {
        if (!standby) {
            *out = db;
            return 0;
        }
        error_set_code(err, CODE_INDEX_UNAVAILABLE,
                       "this PostgreSQL is a standby; --index must name the primary too, and set "
                       "no target_session_attrs");
    }
    db->ops->disconnect(db);
    return -1;
}

/* Runs a statement whose value is IS_WRITABLE. */
static int ask_writable(struct heartbeat *beat, const char *sql, const struct db_value *args,
                        struct error *err)
{
    int64_t writable = 0;
    int rc = db_query_int(beat->db, sql, args, 0, &writable, err);

    beat->writable = writable != 0;
    if (!beat->writable)
        beat->troubled_us = clock_steady_us();
    return rc;
}

static int put_row(const struct heartbeat *beat, int64_t version, struct error *err)
{
    return db_run(beat->db,
                  "INSERT INTO leases (owner, version, expires_at) VALUES ($1, $2, " POSTGRES_NOW_MS
                  " + $3)"
                  " ON CONFLICT (version, owner) DO UPDATE SET expires_at = EXCLUDED.expires_at",
                  DB_ARGS(DB_TEXT(beat->owner), DB_INT(version), DB_INT(LIFETIME_MS)), NULL, err);
}

/* A row that is refused, as on a full disk, is no failure while the lock stands. */
static int put_lease(struct heartbeat *beat, int64_t version, struct error *err)
{
    if (ask_writable(beat, "SELECT " IS_WRITABLE " FROM pg_advisory_lock_shared(" LOCK_KEY ")",
                     DB_ARGS(DB_INT(version)), err) < 0)
        return -1;
    return beat->writable && put_row(beat, version, err) < 0 && beat->db->broken ? -1 : 0;
}

/* Takes `fresh`, and moves every lease to it. */
static int move_leases(struct heartbeat *beat, struct db *fresh, struct error *err)
{
    struct db *spare = beat->db;
    int rc = 0;

    beat->db = fresh;
    beat->troubled_us = clock_steady_us();
    for (size_t i = 0; rc == 0 && i < beat->count; i++)
        rc = put_lease(beat, beat->holdings[i].version, err);
    if (rc < 0) {
        beat->db = spare;
        spare = fresh;
    }
    spare->ops->disconnect(spare);
    return rc;
}

static int reconnect(struct heartbeat *beat, struct error *err)
{
    struct db *fresh = NULL;

    beat->db->broken = true;
    return open_connection(beat, &fresh, err) < 0 ? -1 : move_leases(beat, fresh, err);
}

/* Rows that a stalled transaction has locked are left for a later beat. */
static int renew(struct heartbeat *beat, struct error *err)
{
    if (ask_writable(beat, "SELECT " IS_WRITABLE, NULL, err) < 0)
        return -1;
    if (!beat->writable)
        return 0;
    if (db_run(beat->db,
               "INSERT INTO owners (owner, expires_at) VALUES ($1, " POSTGRES_NOW_MS " + $2)"
               " ON CONFLICT (owner) DO UPDATE SET expires_at = EXCLUDED.expires_at",
               DB_ARGS(DB_TEXT(beat->owner), DB_INT(LIFETIME_MS)), NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < beat->count; i++) {
        if (put_row(beat, beat->holdings[i].version, err) < 0)
            return -1;
    }
    if (db_run(beat->db,
               "DELETE FROM owners WHERE owner IN"
               " (SELECT owner FROM owners WHERE expires_at < " POSTGRES_NOW_MS
               " FOR UPDATE SKIP LOCKED)",
               NULL, NULL, err) < 0)
        return -1;
    return db_run(beat->db,
                  "DELETE FROM leases WHERE (version, owner) IN"
                  " (SELECT version, owner FROM leases WHERE expires_at < " POSTGRES_NOW_MS
                  " FOR UPDATE SKIP LOCKED)",
                  NULL, NULL, err);
}

static struct held_version *find(struct heartbeat *beat, int64_t version)
{
    for (size_t i = 0; i < beat->count; i++) {
        if (beat->holdings[i].version == version)
            return &beat->holdings[i];
    }
    return NULL;
}

static int hold_first(struct heartbeat *beat, int64_t version, struct error *err)
{
    if (mem_reserve(&beat->holdings, &beat->capacity, beat->count + 1, sizeof *beat->holdings,
                    err) < 0)
        return -1;
    beat->holdings[beat->count++] = (struct held_version){version, 1};
    if (put_lease(beat, version, err) == 0 || reconnect(beat, err) == 0)
        return 0;
    beat->count--;
    return -1;
}

static int hold(struct cluster *cluster, int64_t version, struct error *err)
{
    struct heartbeat *beat = (struct heartbeat *)cluster;
    struct held_version *holding;
    int rc;

    pthread_mutex_lock(&beat->lock);
    holding = find(beat, version);
    if (holding) {
        rc = beat->db->broken ? reconnect(beat, err) : 0;
        holding->count += rc == 0;
    } else {
        rc = hold_first(beat, version, err);
    }
    pthread_mutex_unlock(&beat->lock);
    return rc;
}

/* A row that stays is no longer renewed, and expires. A lock that stays goes with the connection.
 */
static void remove_lease(struct heartbeat *beat, int64_t version)
{
    struct error ignored;

    if (ask_writable(beat, "SELECT " IS_WRITABLE " FROM pg_advisory_unlock_shared(" LOCK_KEY ")",
                     DB_ARGS(DB_INT(version)), &ignored) < 0)
        beat->db->broken = true;
    if (beat->writable)
        (void)db_run(beat->db, "DELETE FROM leases WHERE version = $1 AND owner = $2",
                     DB_ARGS(DB_INT(version), DB_TEXT(beat->owner)), NULL, &ignored);
}

static void release(struct cluster *cluster, int64_t version)
{
    struct heartbeat *beat = (struct heartbeat *)cluster;
    struct held_version *holding;

    pthread_mutex_lock(&beat->lock);
    holding = find(beat, version);
    assert(holding);
    if (--holding->count == 0) {
        *holding = beat->holdings[--beat->count];
        remove_lease(beat, version);
    }
    pthread_mutex_unlock(&beat->lock);
}

/* The exclusive lock is only a question: it ends with its statement. */
static bool is_held(struct cluster *cluster, int64_t version)
{
    struct heartbeat *beat = (struct heartbeat *)cluster;
    struct error ignored;
    int64_t unheld = 0;

    pthread_mutex_lock(&beat->lock);
    if (!beat->troubled_us || clock_steady_us() - beat->troubled_us > (int64_t)RECOVERY_MS * 1000)
        (void)db_query_int(beat->db,
                           "SELECT " IS_WRITABLE " AND pg_try_advisory_xact_lock(" LOCK_KEY ")",
                           DB_ARGS(DB_INT(version)), 0, &unheld, &ignored);
    pthread_mutex_unlock(&beat->lock);
    return !unheld;
}

static int ready(struct cluster *cluster, struct error *err)
{
    struct heartbeat *beat = (struct heartbeat *)cluster;
    int rc;

    pthread_mutex_lock(&beat->lock);
    rc = beat->db->broken ? reconnect(beat, err) : 0;
    pthread_mutex_unlock(&beat->lock);
    return rc;
}

static bool takes_writes(const struct cluster *cluster)
{
    return ((const struct heartbeat *)cluster)->takes_writes;
}

static int write_aside(struct cluster *cluster, db_body_fn *body, void *context, struct error *err)
{
    struct heartbeat *beat = (struct heartbeat *)cluster;
    int rc;

    pthread_mutex_lock(&beat->lock);
    rc = beat->writable && !beat->db->broken
             ? body(beat->db, context, err)
             : error_set_code(err, CODE_INDEX_UNAVAILABLE, "the index takes no writes");
    pthread_mutex_unlock(&beat->lock);
    return rc;
}

/* A read-only connection is replaced too: it may stay so when the database no longer is, or lead to
 * a former primary. Downloads do not wait while the new one is made. */
static int beat_once(struct heartbeat *beat, struct error *err)
{
    struct db *fresh = NULL;
    bool replace;
    int rc;

    pthread_mutex_lock(&beat->lock);
    rc = renew(beat, err);
    replace = beat->db->broken || !beat->writable;
    pthread_mutex_unlock(&beat->lock);
    if (!replace)
        return rc;
    if (open_connection(beat, &fresh, err) < 0)
        return -1;
    pthread_mutex_lock(&beat->lock);
    rc = move_leases(beat, fresh, err) < 0 ? -1 : renew(beat, err);
    pthread_mutex_unlock(&beat->lock);
    return rc;
}

static void renew_and_log(void *context)
{
    struct heartbeat *beat = context;
    struct error err;
    bool failed = beat_once(beat, &err) < 0;

    if (failed && !beat->renewal_failed)
        log_message(LOG_WARN, "renewing this replica's leases: %s", err.message);
    beat->renewal_failed = failed;
}

/* The driver's receipt is the write. */
static int write_nothing(struct db *db, void *context, struct error *err)
{
    (void)db;
    (void)context;
    (void)err;
    return 0;
}

static int try_write(struct heartbeat *beat, struct error *err)
{
    bool works = db_transact(beat->index, DB_WRITE_FREE, write_nothing, NULL, err) == 0;

    if (atomic_exchange(&beat->takes_writes, works) != works) {
        if (works)
            log_message(LOG_INFO, "the index takes writes again");
        else
            log_message(LOG_WARN, "the index takes no writes: %s", err->message);
    }
    return works ? 0 : -1;
}

static void probe_writes(void *beat)
{
    struct error logged;

    (void)try_write(beat, &logged);
}

static void stop(struct cluster *cluster)
{
    struct heartbeat *beat = (struct heartbeat *)cluster;
    struct error ignored;

    ticker_stop(beat->write_prober);
    ticker_stop(beat->renewer);
    if (beat->db) {
        (void)db_run(beat->db, "DELETE FROM owners WHERE owner = $1", DB_ARGS(DB_TEXT(beat->owner)),
                     NULL, &ignored);
        beat->db->ops->disconnect(beat->db);
    }
    pthread_mutex_destroy(&beat->lock);
    free(beat->holdings);
    free(beat);
}

/* A replica may start while the database takes no writes, but not with rights that fall short. */
static int start(struct heartbeat *beat, struct error *err)
{
    if (open_connection(beat, &beat->db, err) < 0 || renew(beat, err) < 0 ||
        ticker_start(BEAT_MS, renew_and_log, beat, &beat->renewer, err) < 0)
        return -1;
    if (try_write(beat, err) < 0 && err->kind != ERROR_UNAVAILABLE)
        return -1;
    return ticker_start(BEAT_MS, probe_writes, beat, &beat->write_prober, err);
}

int heartbeat_start(struct index *index, const char *owner, struct cluster **out, struct error *err)
{
    struct heartbeat *beat = mem_alloc(1, sizeof *beat, err);

    if (!beat)
        return -1;
    beat->base = (struct cluster){stop, hold, release, is_held, ready, takes_writes, write_aside};
    beat->index = index;
    beat->owner = owner;
    atomic_init(&beat->takes_writes, true);
    pthread_mutex_init(&beat->lock, NULL);
    if (start(beat, err) < 0) {
        stop(&beat->base);
        return -1;
    }
    *out = &beat->base;
    return 0;
}
