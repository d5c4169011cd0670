#include "storage/postgres/heartbeat.h"

#include <assert.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"

enum { BEAT_MS = 3 * 1000, LIFETIME_MS = 30 * 1000 };

struct held_version {
    int64_t version;
    size_t count;
};

struct heartbeat {
    struct cluster base;
    struct index *index;
    const char *owner;
    pthread_t thread;
    /* Held while rows are written too, so that they change in the order that the counts do. */
    pthread_mutex_t lock;
    pthread_cond_t stopping;
    bool stopped;
    struct held_version *holdings;
    size_t count, capacity;
    int64_t changing; /* The version whose row is being added or removed. */
};

static int put_lease(struct db *db, const struct heartbeat *beat, int64_t version,
                     struct error *err)
{
    return db_run(
        db,
        "INSERT INTO leases (owner, version, expires_at) VALUES ($1, $2, $3)"
        " ON CONFLICT (version, owner) DO UPDATE SET expires_at = $3",
        DB_ARGS(DB_TEXT(beat->owner), DB_INT(version), DB_INT(clock_now_ms() + LIFETIME_MS)), NULL,
        err);
}

/* A reader need not wait for the disk: a lease that a crash loses is back with the next beat. */
static int skip_sync(struct db *db, struct error *err)
{
    return db_run(db, "SELECT set_config('synchronous_commit', 'off', true)", NULL, NULL, err);
}

static int add_lease(struct db *db, void *context, struct error *err)
{
    const struct heartbeat *beat = context;

    return skip_sync(db, err) < 0 ? -1 : put_lease(db, beat, beat->changing, err);
}

static int remove_lease(struct db *db, void *context, struct error *err)
{
    const struct heartbeat *beat = context;

    if (skip_sync(db, err) < 0)
        return -1;
    return db_run(db, "DELETE FROM leases WHERE version = $1 AND owner = $2",
                  DB_ARGS(DB_INT(beat->changing), DB_TEXT(beat->owner)), NULL, err);
}

static int renew(struct db *db, void *context, struct error *err)
{
    const struct heartbeat *beat = context;
    int64_t now = clock_now_ms();

    if (db_run(db, "DELETE FROM owners WHERE expires_at < $1", DB_ARGS(DB_INT(now)), NULL, err) <
            0 ||
        db_run(db, "DELETE FROM leases WHERE expires_at < $1", DB_ARGS(DB_INT(now)), NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < beat->count; i++) {
        if (put_lease(db, beat, beat->holdings[i].version, err) < 0)
            return -1;
    }
    return db_run(db,
                  "INSERT INTO owners (owner, expires_at) VALUES ($1, $2)"
                  " ON CONFLICT (owner) DO UPDATE SET expires_at = $2",
                  DB_ARGS(DB_TEXT(beat->owner), DB_INT(now + LIFETIME_MS)), NULL, err);
}

static int sign_off(struct db *db, void *context, struct error *err)
{
    const struct heartbeat *beat = context;

    return db_run(db, "DELETE FROM owners WHERE owner = $1", DB_ARGS(DB_TEXT(beat->owner)), NULL,
                  err);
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
    beat->changing = version;
    if (mem_reserve(&beat->holdings, &beat->capacity, beat->count + 1, sizeof *beat->holdings,
                    err) < 0 ||
        db_transact(beat->index, DB_WRITE_FREE, add_lease, beat, err) < 0)
        return -1;
    beat->holdings[beat->count++] = (struct held_version){version, 1};
    return 0;
}

static int hold(struct cluster *cluster, int64_t version, struct error *err)
{
    struct heartbeat *beat = (struct heartbeat *)cluster;
    struct held_version *holding;
    int rc = 0;

    pthread_mutex_lock(&beat->lock);
    holding = find(beat, version);
    if (holding)
        holding->count++;
    else
        rc = hold_first(beat, version, err);
    pthread_mutex_unlock(&beat->lock);
    return rc;
}

static void release(struct cluster *cluster, int64_t version)
{
    struct heartbeat *beat = (struct heartbeat *)cluster;
    struct held_version *holding;
    struct error ignored; /* A row that stays is no longer renewed, and expires. */

    pthread_mutex_lock(&beat->lock);
    holding = find(beat, version);
    assert(holding);
    if (--holding->count == 0) {
        *holding = beat->holdings[--beat->count];
        beat->changing = version;
        (void)db_transact(beat->index, DB_WRITE_FREE, remove_lease, beat, &ignored);
    }
    pthread_mutex_unlock(&beat->lock);
}

static void *keep_beating(void *context)
{
    struct heartbeat *beat = context;
    bool failing = false;
    struct error err;

    pthread_mutex_lock(&beat->lock);
    while (!beat->stopped) {
        struct timespec next = clock_deadline(BEAT_MS);

        if (pthread_cond_timedwait(&beat->stopping, &beat->lock, &next) == 0)
            continue;

        bool failed = db_transact(beat->index, DB_WRITE_FREE, renew, beat, &err) < 0;

        if (failed && !failing)
            log_message(LOG_WARN, "renewing this replica's leases: %s", err.message);
        failing = failed;
    }
    pthread_mutex_unlock(&beat->lock);
    return NULL;
}

static void destroy(struct heartbeat *beat)
{
    pthread_cond_destroy(&beat->stopping);
    pthread_mutex_destroy(&beat->lock);
    free(beat->holdings);
    free(beat);
}

static void stop(struct cluster *cluster)
{
    struct heartbeat *beat = (struct heartbeat *)cluster;
    struct error ignored;

    pthread_mutex_lock(&beat->lock);
    beat->stopped = true;
    pthread_cond_signal(&beat->stopping);
    pthread_mutex_unlock(&beat->lock);
    pthread_join(beat->thread, NULL);
    (void)db_transact(beat->index, DB_WRITE_FREE, sign_off, beat, &ignored);
    destroy(beat);
}

int heartbeat_start(struct index *index, const char *owner, struct cluster **out, struct error *err)
{
    struct heartbeat *beat = mem_alloc(1, sizeof *beat, err);
    int number;

    if (!beat)
        return -1;
    *beat = (struct heartbeat){.base = {stop, hold, release}, .index = index, .owner = owner};
    pthread_mutex_init(&beat->lock, NULL);
    pthread_cond_init(&beat->stopping, NULL);
    if (db_transact(index, DB_WRITE_FREE, renew, beat, err) < 0) {
        destroy(beat);
        return -1;
    }
    number = pthread_create(&beat->thread, NULL, keep_beating, beat);
    if (number != 0) {
        destroy(beat);
        return error_set_errno(err, number, "starting the heartbeat");
    }
    *out = &beat->base;
    return 0;
}
