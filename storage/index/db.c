#include "storage/index/db.h"

#include <assert.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/mem.h"
#include "storage/index/driver.h"
#include "storage/index/write_count.h"
#include "storage/index/writes.h"

/* Connections of one kind. There is at most one that writes, which makes writers take turns. */
struct db_pool {
    pthread_cond_t returned;
    struct db *idle;
    unsigned in_use, limit;
};

struct index {
    struct db_driver *driver;
    bool read_only;
    pthread_mutex_t lock;
    struct db_pool readers, writers;
    struct write_count write_count;
    uint64_t writes;
    pthread_cond_t written;
};

/* A transaction inside another could wait for the connection that its own thread holds. */
static _Thread_local const struct index *transacting;

int index_open(struct db_driver *driver, bool read_only, struct index **out, struct error *err)
{
    struct index *index = mem_alloc(1, sizeof *index, err);

    if (!index) {
        driver->ops->free(driver);
        return -1;
    }
    index->driver = driver;
    index->read_only = read_only;
    index->readers.limit = driver->max_readers;
    index->writers.limit = 1;
    pthread_mutex_init(&index->lock, NULL);
    pthread_cond_init(&index->readers.returned, NULL);
    pthread_cond_init(&index->writers.returned, NULL);
    pthread_cond_init(&index->written, NULL);
    *out = index;
    return 0;
}

static void close_all(struct db_pool *pool)
{
    assert(pool->in_use == 0);
    while (pool->idle) {
        struct db *db = pool->idle;

        pool->idle = db->next;
        db->ops->disconnect(db);
    }
    pthread_cond_destroy(&pool->returned);
}

void index_close(struct index *index)
{
    if (!index)
        return;
    close_all(&index->readers);
    close_all(&index->writers);
    index->driver->ops->free(index->driver);
    pthread_cond_destroy(&index->written);
    pthread_mutex_destroy(&index->lock);
    free(index);
}

struct db_driver *index_driver(const struct index *index)
{
    return index->driver;
}

struct write_count *index_write_count(struct index *index)
{
    return &index->write_count;
}

void db_count_write(struct db *db)
{
    db->counted = true;
}

/* Takes a place in the pool, with its connection if it has one. */
static struct db *borrow(struct index *index, struct db_pool *pool)
{
    struct db *db;

    pthread_mutex_lock(&index->lock);
    while (pool->in_use == pool->limit)
        pthread_cond_wait(&pool->returned, &index->lock);
    pool->in_use++;
    db = pool->idle;
    if (db)
        pool->idle = db->next;
    pthread_mutex_unlock(&index->lock);
    return db;
}

static void give_back(struct index *index, struct db_pool *pool, struct db *db)
{
    pthread_mutex_lock(&index->lock);
    if (db) {
        db->next = pool->idle;
        pool->idle = db;
    }
    pool->in_use--;
    pthread_cond_signal(&pool->returned);
    pthread_mutex_unlock(&index->lock);
}

static int try_once(struct index *index, struct db **db, enum db_mode mode, db_body_fn *body,
                    void *context, struct error *err)
{
    const struct db_ops *ops = index->driver->ops;
    int64_t number = 0;

    if (!*db && ops->connect(index->driver, mode != DB_READ, db, err) < 0)
        return -1;
    (*db)->counted = mode == DB_WRITE;
    if (ops->begin(*db, mode, err) == 0 && body(*db, context, err) == 0 &&
        (!(*db)->counted || mode == DB_WRITE_LAZY ||
         write_count_add(*db, &index->write_count, &number, err) == 0) &&
        ops->commit(*db, err) == 0) {
        write_count_raise(&index->write_count, number);
        return 0;
    }
    ops->rollback(*db);
    if ((*db)->broken) {
        ops->disconnect(*db);
        *db = NULL;
    }
    return -1;
}

static void announce_write(struct index *index)
{
    pthread_mutex_lock(&index->lock);
    index->writes++;
    pthread_cond_broadcast(&index->written);
    pthread_mutex_unlock(&index->lock);
}

uint64_t index_await_write(struct index *index, uint64_t seen, int64_t deadline)
{
    pthread_mutex_lock(&index->lock);
    while (index->writes == seen && clock_wait_until(&index->written, &index->lock, deadline))
        continue;
    seen = index->writes;
    pthread_mutex_unlock(&index->lock);
    return seen;
}

int db_transact(struct index *index, enum db_mode mode, db_body_fn *body, void *context,
                struct error *err)
{
    struct db_pool *pool = mode == DB_READ ? &index->readers : &index->writers;
    struct db_driver *driver = index->driver;
    const struct index *outer = transacting;
    unsigned attempt = 0;
    struct db *db;
    int rc;

    assert(outer != index);
    if (mode != DB_READ && index->read_only)
        return error_set(err, ERROR_FORBIDDEN, "the store is open for reading only");
    transacting = index;
    db = borrow(index, pool);
    do
        rc = try_once(index, &db, mode, body, context, err);
    while (rc < 0 && driver->ops->retry(driver, db, mode, ++attempt, err));
    give_back(index, pool, db);
    if (rc == 0 && (mode == DB_WRITE || mode == DB_WRITE_FREE))
        announce_write(index);
    transacting = outer;
    return rc;
}

int db_run(struct db *db, const char *sql, const struct db_value *args, int64_t *changed,
           struct error *err)
{
    return db->ops->statement(db, sql, args, NULL, NULL, changed, err);
}

int db_query(struct db *db, const char *sql, const struct db_value *args, db_row_fn *each,
             void *context, struct error *err)
{
    return db->ops->statement(db, sql, args, each, context, NULL, err);
}

struct first_int {
    int64_t value;
    bool seen;
};

static int keep_first_int(const struct db_row *row, void *context, struct error *err)
{
    struct first_int *first = context;

    (void)err;
    if (!first->seen && !db_row_is_null(row, 0))
        first->value = db_row_int(row, 0);
    first->seen = true;
    return 0;
}

int db_query_int(struct db *db, const char *sql, const struct db_value *args, int64_t absent,
                 int64_t *out, struct error *err)
{
    struct first_int first = {.value = absent};

    if (db_query(db, sql, args, keep_first_int, &first, err) < 0)
        return -1;
    *out = first.value;
    return 0;
}

int db_now(struct db *db, int64_t *ms, struct error *err)
{
    return db->ops->now(db, ms, err);
}

bool db_row_is_null(const struct db_row *row, int column)
{
    return row->ops->row_is_null(row, column);
}

int64_t db_row_int(const struct db_row *row, int column)
{
    return row->ops->row_int(row, column);
}

const char *db_row_text(const struct db_row *row, int column)
{
    return row->ops->row_text(row, column);
}

struct bytes db_row_blob(const struct db_row *row, int column)
{
    return row->ops->row_blob(row, column);
}
