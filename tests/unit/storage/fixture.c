#include "tests/unit/storage/fixture.h"

#include "base/clock.h"
#include "storage/blobs/reader.h"
#include "storage/blobs/writer.h"
#include "storage/collector.h"
#include "storage/index/audit.h"
#include "storage/index/rows.h"
#include "storage/parts.h"
#include "tests/unit/storage/remote.h"

int fixture_setup(void **state)
{
    struct fixture *fx = calloc(1, sizeof *fx);
    struct error err;

    if (!fx)
        return -1;
    *state = fx;
    fx->root = scratch_new();
    /* SQLite takes the path as a URI, in which these characters mean something. */
    fx->data = path_join(fx->root.text, "a b/data?#%41");
    fx->options.data_dir = fx->data.text;
    remote_choose(&fx->options);
    assert_ok(budget_new(256 << 20, &fx->options.budget, &err));
    assert_ok(fixture_reopen(fx, &err));
    return 0;
}

/* Whatever a test did, the index must end with no rule broken. */
int fixture_teardown(void **state)
{
    struct fixture *fx = *state;
    struct arena arena = {0};
    struct error err;
    const char **faults = NULL;
    size_t count = 0;

    if (fx->storage)
        assert_ok(index_find_faults(storage_index(fx->storage), &arena, &faults, &count, &err));
    if (count > 0)
        check_fail("%s", faults[0]);
    arena_release(&arena);
    fixture_close(fx);
    budget_free(fx->options.budget);
    scratch_remove(fx->root.text);
    free(fx);
    return 0;
}

void fixture_close(struct fixture *fx)
{
    storage_close(fx->storage);
    fx->storage = NULL;
}

int fixture_reopen(struct fixture *fx, struct error *err)
{
    fixture_close(fx);
    return storage_open(&fx->options, &fx->storage, err);
}

struct new_holder {
    const char *owner;
    struct holder *holder;
};

static int add_holder(struct db *db, void *context, struct error *err)
{
    const struct new_holder *new = context;
    struct holder *holder = new->holder;

    if (db_query_int(db,
                     "INSERT INTO versions (run, name, attempt, state, created_at, updated_at) "
                     "SELECT 'run', CAST(COALESCE(MAX(seq), 0) AS TEXT), '', 1, $1, $1 "
                     "FROM versions RETURNING seq",
                     DB_ARGS(DB_INT(clock_now_ms())), 0, &holder->version, err) < 0)
        return -1;
    return db_query_int(db,
                        "INSERT INTO files (version, path, state, bytes, received, owner, "
                        "updated_at) VALUES ($2, 'file', 0, 9, 1, $1, 1) RETURNING seq",
                        DB_ARGS(DB_TEXT(new->owner), DB_INT(holder->version)), 0, &holder->file,
                        err);
}

int fixture_new_holder(struct fixture *fx, struct holder *out, struct error *err)
{
    return db_transact(storage_index(fx->storage), DB_WRITE_LAZY, add_holder,
                       &(struct new_holder){storage_owner(fx->storage), out}, err);
}

int fixture_delete(struct fixture *fx, struct holder holder, struct error *err)
{
    return rows_change(storage_index(fx->storage), DB_WRITE_LAZY,
                       "UPDATE versions SET state = 3 WHERE seq = $1",
                       DB_ARGS(DB_INT(holder.version)), NULL, err);
}

int fixture_put(struct fixture *fx, struct holder holder, uint64_t seed, size_t size,
                struct error *err)
{
    uint8_t *bytes = seeded_bytes(seed, size);
    struct blob_writer *writer = NULL;
    int rc = -1;

    if (blob_writer_open(fx->storage, holder.file, &writer, err) == 0 &&
        blob_writer_put(writer, bytes, size, NULL, err) == 0)
        rc = blob_writer_flush(writer, err);
    blob_writer_close(writer);
    free(bytes);
    return rc;
}

struct digest fixture_digest(uint64_t seed, size_t size)
{
    uint8_t *bytes = seeded_bytes(seed, size);
    struct digest digest = digest_of(bytes, size);

    free(bytes);
    return digest;
}

int fixture_read(struct fixture *fx, uint64_t seed, size_t size, struct error *err)
{
    uint8_t *wanted = seeded_bytes(seed, size), *got = seeded_bytes(~seed, size);
    struct digest digest = digest_of(wanted, size);
    struct blob *blob = NULL;
    int rc = blob_open(fx->storage, &digest, &blob, err);

    if (rc == 0 && blob_bytes(blob).size != size)
        rc = error_set(err, ERROR_CONFLICT, "a blob of the wrong size was served as good");
    if (rc == 0)
        rc = blob_guarded_copy(got, blob_bytes(blob).data, size, err);
    blob_close(blob);
    if (rc == 0 && memcmp(got, wanted, size) != 0)
        rc = error_set(err, ERROR_CONFLICT, "wrong bytes were served as good");
    free(wanted);
    free(got);
    return rc;
}

int fixture_collect(struct fixture *fx, uint64_t *freed_bytes, struct error *err)
{
    atomic_bool stop = false;
    _Atomic uint64_t freed = 0;
    int rc = collector_run(fx->storage, &(struct collection){true, &stop, &freed}, err);

    *freed_bytes = freed;
    return rc;
}

struct holder fixture_store(struct fixture *fx, uint64_t seed, size_t size)
{
    struct holder holder;
    struct error err;

    assert_ok(fixture_new_holder(fx, &holder, &err));
    assert_ok(fixture_put(fx, holder, seed, size, &err));
    return holder;
}

/* Also holds the dry run to its word. */
uint64_t fixture_freed(struct fixture *fx)
{
    uint64_t promised = 0, freed = 0;
    struct error err;

    assert_ok(collector_measure(fx->storage, &promised, &err));
    assert_ok(fixture_collect(fx, &freed, &err));
    assert_int_equal(freed, promised);
    return freed;
}

uint64_t fixture_stored_bytes(struct fixture *fx)
{
    struct storage_space space;
    struct error err;

    assert_ok(storage_space(fx->storage, &space, &err));
    return space.stored_bytes;
}

static int count_object(const struct listed_object *object, void *count, struct error *err)
{
    (void)object, (void)err;
    ++*(size_t *)count;
    return 0;
}

size_t fixture_count_objects(struct fixture *fx)
{
    struct object_store *objects = fx->storage->objects;
    struct error err;
    size_t count = 0;

    assert_ok(objects->ops->list(objects, count_object, &count, &err));
    return count;
}

struct statement {
    const char *sql;
    int64_t answer;
};

static int run_statement(struct db *db, void *context, struct error *err)
{
    struct statement *statement = context;

    return db_query_int(db, statement->sql, NULL, 0, &statement->answer, err);
}

int64_t fixture_sql(struct fixture *fx, const char *sql)
{
    struct statement statement = {sql, 0};
    struct error err;

    assert_ok(db_transact(storage_index(fx->storage), DB_WRITE, run_statement, &statement, &err));
    return statement.answer;
}
