#include "storage/snapshot.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/text.h"
#include "storage/blobs/guard.h"
#include "storage/blobs/load.h"
#include "storage/fs.h"
#include "storage/index/driver.h"
#include "storage/index/rows.h"
#include "storage/parts.h"

/* The stamp, then the objects, then these. */
enum { TRAILING_LOG, TRAILING_INDEX, TRAILING_COUNT };

struct snapshot {
    struct storage *storage;
    int64_t since;
    char mark[STORE_ID_SIZE + 24];
    char *index_path;
    int index_fd;
    uint64_t index_size;
    int list_fd; /* An array of struct blob_row, which may be too long for memory. */
    size_t object_count, damaged_count;
    size_t loaded_file; /* 0 if `loaded` is empty. */
    struct loaded_blob loaded;
};

static int parse_mark(struct snapshot *snapshot, const char *mark, struct error *err)
{
    uint64_t generation = 0;

    if (!text_starts_with(mark, snapshot->storage->store_id) || mark[STORE_ID_SIZE - 1] != '-' ||
        !text_parse_u64(mark + STORE_ID_SIZE, strlen(mark + STORE_ID_SIZE), &generation) ||
        generation > INT64_MAX)
        return error_set(err, ERROR_BAD_REQUEST,
                         "since=%s is no Backup-Mark of this store; leave it out for a full backup",
                         mark);
    snapshot->since = (int64_t)generation;
    return 0;
}

static int list_object(const struct db_row *row, void *context, struct error *err)
{
    struct snapshot *snapshot = context;
    struct blob_row blob;

    blobs_read_row(row, &blob);
    return fs_write(snapshot->list_fd, &blob, sizeof blob, snapshot->object_count++ * sizeof blob,
                    err);
}

#define SQL_IN_USE " " SQL_B_IS_NEEDED("")

static int check_small_blob(const struct db_row *row, void *context, struct error *err)
{
    struct snapshot *snapshot = context;
    struct bytes data = db_row_blob(row, 1);

    (void)err;
    snapshot->damaged_count += checksum_of(data.data, data.size) != (uint64_t)db_row_int(row, 0);
    return 0;
}

/* Small blobs travel inside the index, so they are checked here. */
static int count_damaged(struct db *db, struct snapshot *snapshot, struct error *err)
{
    int64_t known;

    if (db_query_int(db, "SELECT COUNT(*) FROM blobs b WHERE b.damaged = 1 AND" SQL_IN_USE, NULL, 0,
                     &known, err) < 0)
        return -1;
    snapshot->damaged_count = (size_t)known;
    return db_query(db,
                    "SELECT b.checksum, d.data FROM blobs b LEFT JOIN blob_data d ON d.blob = b.seq"
                    " WHERE b.storage_key IS NULL AND b.damaged = 0 AND" SQL_IN_USE,
                    NULL, check_small_blob, snapshot, err);
}

static int capture(struct db *db, void *context, struct error *err)
{
    struct snapshot *snapshot = context;
    struct blob_totals totals;

    snapshot->object_count = 0;
    if (blobs_read_totals(db, &totals, err) < 0)
        return -1;
    if (snapshot->since > totals.generation)
        return error_set(err, ERROR_BAD_REQUEST,
                         "the mark in since= is later than this store, which may have been "
                         "restored; leave it out for a full backup");
    snprintf(snapshot->mark, sizeof snapshot->mark, "%s-%" PRId64, snapshot->storage->store_id,
             totals.generation);
    if (db_query(db,
                 "SELECT " BLOB_COLUMNS " FROM blobs b WHERE b.storage_key IS NOT NULL "
                 "AND b.damaged = 0 AND b.generation > $1 ORDER BY b.seq",
                 DB_ARGS(DB_INT(snapshot->since)), list_object, snapshot, err) < 0 ||
        count_damaged(db, snapshot, err) < 0)
        return -1;
    return db->ops->copy(db, snapshot->index_path, err);
}

static int require_room(struct storage *storage, struct error *err)
{
    struct stat status;

    if (fs_stat(storage->folder->fd, DATA_DIR_INDEX_FILE, &status, err) < 0)
        return -1;
    if (data_dir_require_room(storage->folder, (uint64_t)status.st_size, err) < 0)
        return error_wrap(err, "a backup needs room for a copy of the index");
    return 0;
}

static int take(struct snapshot *snapshot, const char *since, struct error *err)
{
    struct storage *storage = snapshot->storage;
    struct stat status;

    if (!index_driver(storage->index)->ops->copy)
        return error_set_code(err, CODE_EXTERNAL_INDEX,
                              "this store's index is in a database server; back it up with "
                              "pg_dump, and the blobs with the object store's own tools");
    if ((since && parse_mark(snapshot, since, err) < 0) || require_room(storage, err) < 0)
        return -1;
    snapshot->index_path = data_dir_scratch_path(storage->folder, err);
    if (!snapshot->index_path ||
        data_dir_scratch_file(storage->folder, &snapshot->list_fd, err) < 0 ||
        db_transact(storage->index, DB_READ, capture, snapshot, err) < 0)
        return -1;
    if (fs_open(AT_FDCWD, snapshot->index_path, O_RDONLY, &snapshot->index_fd, err) < 0 ||
        fs_stat(snapshot->index_fd, "", &status, err) < 0)
        return -1;
    snapshot->index_size = (uint64_t)status.st_size;
    /* Makes the index durable, so that a power cut cannot take it back to before this backup's
     * mark. */
    return index_barrier(storage->index, err);
}

int snapshot_open(struct storage *storage, const char *since, struct snapshot **out,
                  struct error *err)
{
    struct snapshot *snapshot = mem_alloc(1, sizeof *snapshot, err);

    if (!snapshot)
        return -1;
    *snapshot = (struct snapshot){.storage = storage, .since = -1, .index_fd = -1, .list_fd = -1};
    storage->snapshots++;
    if (take(snapshot, since, err) < 0) {
        snapshot_close(snapshot);
        return -1;
    }
    *out = snapshot;
    return 0;
}

void snapshot_close(struct snapshot *snapshot)
{
    struct error ignored;

    if (!snapshot)
        return;
    loaded_blob_release(snapshot->storage, &snapshot->loaded);
    fs_close(&snapshot->index_fd);
    fs_close(&snapshot->list_fd);
    if (snapshot->index_path)
        (void)fs_remove(AT_FDCWD, snapshot->index_path, &ignored);
    snapshot->storage->snapshots--;
    free(snapshot->index_path);
    free(snapshot);
}

const char *snapshot_mark(const struct snapshot *snapshot)
{
    return snapshot->mark;
}

size_t snapshot_damaged_count(const struct snapshot *snapshot)
{
    return snapshot->damaged_count;
}

size_t snapshot_file_count(const struct snapshot *snapshot)
{
    return 1 + snapshot->object_count + TRAILING_COUNT;
}

static int read_exactly(int fd, void *out, size_t size, uint64_t offset, struct error *err)
{
    size_t got = 0;

    if (fs_read(fd, out, size, offset, &got, err) < 0)
        return -1;
    return got == size ? 0 : error_set(err, ERROR_IO, "a backup's scratch file was cut short");
}

static int read_row(struct snapshot *snapshot, size_t file, struct blob_row *row, struct error *err)
{
    struct digest digest;

    if (read_exactly(snapshot->list_fd, row, sizeof *row, (file - 1) * sizeof *row, err) < 0)
        return -1;
    if (!object_key_parse(row->key, NULL, &digest))
        return error_set(err, ERROR_DAMAGED, "the index has a damaged blob row; run ckptd fsck");
    return 0;
}

int snapshot_describe(struct snapshot *snapshot, size_t file, struct snapshot_file *out,
                      struct error *err)
{
    char stamp[DATA_DIR_STAMP_SIZE];
    struct blob_row row;

    if (file == 0) {
        *out = (struct snapshot_file){DATA_DIR_STAMP_FILE, data_dir_stamp_text(stamp)};
    } else if (file <= snapshot->object_count) {
        if (read_row(snapshot, file, &row, err) < 0)
            return -1;
        snprintf(out->path, sizeof out->path, DATA_DIR_BLOBS "/%s", row.key);
        out->size = row.stored_size;
    } else if (file - 1 - snapshot->object_count == TRAILING_LOG) {
        /* An empty log replaces one that belongs to an earlier index in the same folder. */
        *out = (struct snapshot_file){DATA_DIR_INDEX_FILE "-wal", 0};
    } else {
        *out = (struct snapshot_file){DATA_DIR_INDEX_FILE, snapshot->index_size};
    }
    return 0;
}

int snapshot_check(struct snapshot *snapshot, size_t file, struct error *err)
{
    struct blob_row row;

    if (file == 0 || file > snapshot->object_count || file == snapshot->loaded_file)
        return 0;
    loaded_blob_release(snapshot->storage, &snapshot->loaded);
    snapshot->loaded_file = 0;
    if (read_row(snapshot, file, &row, err) < 0 ||
        blob_load_object(snapshot->storage, &row, &snapshot->loaded, err) < 0)
        return -1;
    snapshot->loaded_file = file;
    return 0;
}

int snapshot_read(struct snapshot *snapshot, size_t file, uint64_t offset, void *out, size_t size,
                  struct error *err)
{
    char stamp[DATA_DIR_STAMP_SIZE];

    if (file == 0) {
        data_dir_stamp_text(stamp);
        memcpy(out, stamp + offset, size);
        return 0;
    }
    if (file > snapshot->object_count)
        return read_exactly(snapshot->index_fd, out, size, offset, err);
    if (snapshot_check(snapshot, file, err) < 0)
        return -1;
    return blob_guarded_copy(out, snapshot->loaded.bytes.data + offset, size, err);
}
