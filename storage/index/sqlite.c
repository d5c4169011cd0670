#include "storage/index/sqlite.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/table.h"
#include "storage/fs.h"
#include "storage/index/page_sums.h"

enum { MAX_READERS = 16, BUSY_TIMEOUT_MS = 10000, SHRINK_TIMEOUT_MS = 100 };

/* The vacuum mode takes effect only in a new file. It lets the collector shrink the index. */
static const char WRITER_SETUP[] =
    "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
    "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
    "PRAGMA cache_size = -8192; PRAGMA temp_store = MEMORY;"
    "PRAGMA journal_size_limit = 8388608; PRAGMA cell_size_check = ON";
static const char READER_SETUP[] = "PRAGMA query_only = ON; PRAGMA cache_size = -1024;"
                                   "PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON";

struct sqlite_driver {
    struct db_driver base;
    struct data_dir *folder;
    struct buffer uri;
    int flags;
    struct page_watch watch;
};

struct prepared {
    const char *sql;
    sqlite3_stmt *statement;
};

struct sqlite_connection {
    struct db base;
    struct data_dir *folder;
    struct page_watch *watch;
    sqlite3 *handle;
    bool lazy;           /* Its commits skip the sync. */
    bool adds;           /* This transaction writes, and is not DB_WRITE_FREE. */
    bool compacted;      /* This transaction gave up the last unused pages. */
    struct table places; /* From a statement's address to its place in `prepared`. */
    struct prepared **prepared;
    size_t prepared_count, prepared_capacity;
};

static const struct db_ops OPS;

static int fail(const struct sqlite_connection *conn, int code, struct error *err)
{
    sqlite3 *handle = conn->handle;
    int primary = code & 0xff;
    int number =
        primary == SQLITE_IOERR || primary == SQLITE_CANTOPEN ? sqlite3_system_errno(handle) : 0;
    const char *text = sqlite3_errmsg(handle);

    if (primary == SQLITE_NOMEM || code == SQLITE_IOERR_NOMEM)
        return error_no_memory(err);
    if (primary == SQLITE_CORRUPT || primary == SQLITE_NOTADB || code == SQLITE_IOERR_DATA) {
        conn->watch->damaged = true;
        return error_set(err, ERROR_DAMAGED,
                         "the index is damaged (%s); run ckptd fsck --repair, and if that fails "
                         "restore " DATA_DIR_INDEX_FILE " from a backup",
                         code == SQLITE_IOERR_DATA ? "a page fails its checksum" : text);
    }
    if (primary == SQLITE_FULL || number == ENOSPC || number == EDQUOT ||
        (code == SQLITE_IOERR_SHMSIZE && number != EIO))
        return error_set(err, ERROR_NO_SPACE,
                         "the server's disk is full; delete versions and POST /v1/admin/gc");
    if (primary == SQLITE_BUSY || primary == SQLITE_LOCKED)
        return error_set(err, ERROR_UNAVAILABLE, "another program has locked the index");
    if (number != 0)
        return error_set_errno(err, number, "the index: %s", text);
    return error_set(err, ERROR_IO, "the index: %s", text);
}

static int run_script(struct db *db, const char *sql, struct error *err)
{
    struct sqlite_connection *conn = (struct sqlite_connection *)db;
    int code = sqlite3_exec(conn->handle, sql, NULL, NULL, NULL);

    return code == SQLITE_OK ? 0 : fail(conn, code, err);
}

static void disconnect(struct db *db)
{
    struct sqlite_connection *conn = (struct sqlite_connection *)db;

    for (size_t i = 0; i < conn->prepared_count; i++) {
        sqlite3_finalize(conn->prepared[i]->statement);
        free(conn->prepared[i]);
    }
    sqlite3_close(conn->handle);
    table_release(&conn->places);
    free(conn->prepared);
    free(conn);
}

static int connect_to(struct db_driver *base, bool writer, struct db **out, struct error *err)
{
    struct sqlite_driver *driver = (struct sqlite_driver *)base;
    struct sqlite_connection *conn = mem_alloc(1, sizeof *conn, err);
    int code, rc;

    if (!conn)
        return -1;
    conn->base.ops = &OPS;
    conn->folder = driver->folder;
    conn->watch = &driver->watch;
    code = page_sums_open(buffer_text(&driver->uri), driver->flags, conn->watch, &conn->handle);
    if (code == SQLITE_OK) {
        sqlite3_extended_result_codes(conn->handle, 1);
        sqlite3_busy_timeout(conn->handle, BUSY_TIMEOUT_MS);
        rc = run_script(&conn->base, writer ? WRITER_SETUP : READER_SETUP, err);
    } else {
        rc = fail(conn, code, err);
    }
    if (rc < 0) {
        disconnect(&conn->base);
        return -1;
    }
    *out = &conn->base;
    return 0;
}

/* SQLite would number $2 and $1 in the order that it meets them; ?2 and ?1 mean what they say. */
static int compile(struct sqlite_connection *conn, const char *sql, sqlite3_stmt **out,
                   struct error *err)
{
    char *text = mem_strdup(sql, err);
    int code;

    if (!text)
        return -1;
    for (char *at = strchr(text, '$'); at; at = strchr(at + 1, '$')) {
        if (isdigit((unsigned char)at[1]))
            *at = '?';
    }
    code = sqlite3_prepare_v3(conn->handle, text, -1, SQLITE_PREPARE_PERSISTENT, out, NULL);
    free(text);
    return code == SQLITE_OK ? 0 : fail(conn, code, err);
}

static int prepare(struct sqlite_connection *conn, const char *sql, sqlite3_stmt **out,
                   struct error *err)
{
    struct prepared *entry;
    size_t place = conn->prepared_count;

    if (table_get(&conn->places, &sql, sizeof sql, &place)) {
        *out = conn->prepared[place]->statement;
        return 0;
    }
    if (mem_reserve(&conn->prepared, &conn->prepared_capacity, place + 1, sizeof entry, err) < 0)
        return -1;
    entry = mem_alloc(1, sizeof *entry, err);
    if (!entry)
        return -1;
    entry->sql = sql;
    if (compile(conn, sql, &entry->statement, err) < 0 ||
        table_put(&conn->places, &entry->sql, sizeof entry->sql, place, err) < 0) {
        sqlite3_finalize(entry->statement);
        free(entry);
        return -1;
    }
    conn->prepared[conn->prepared_count++] = entry;
    *out = entry->statement;
    return 0;
}

static int bind_all(sqlite3_stmt *statement, const struct db_value *args)
{
    int code = SQLITE_OK;

    for (int i = 0; args && args[i].type != DB_TYPE_END && code == SQLITE_OK; i++) {
        if (args[i].type == DB_TYPE_INT)
            code = sqlite3_bind_int64(statement, i + 1, args[i].number);
        else if (args[i].type == DB_TYPE_TEXT)
            code = sqlite3_bind_text(statement, i + 1, args[i].data, -1, SQLITE_STATIC);
        else if (args[i].type == DB_TYPE_BLOB)
            code = sqlite3_bind_blob64(statement, i + 1, args[i].data, args[i].size, SQLITE_STATIC);
    }
    return code;
}

/* Reading text may allocate, and the row's accessors have no way to report that it could not. */
static int step(sqlite3_stmt *statement)
{
    int code = sqlite3_step(statement);

    for (int i = 0; code == SQLITE_ROW && i < sqlite3_column_count(statement); i++) {
        if (sqlite3_column_type(statement, i) == SQLITE_TEXT && !sqlite3_column_text(statement, i))
            code = SQLITE_NOMEM;
    }
    return code;
}

static int run_statement(struct db *db, const char *sql, const struct db_value *args,
                         db_row_fn *each, void *context, int64_t *changed, struct error *err)
{
    struct sqlite_connection *conn = (struct sqlite_connection *)db;
    sqlite3_stmt *statement = NULL;
    int code, rc = 0;

    if (prepare(conn, sql, &statement, err) < 0)
        return -1;
    code = bind_all(statement, args);
    while (rc == 0 && (code == SQLITE_OK || code == SQLITE_ROW)) {
        code = step(statement);
        if (code == SQLITE_ROW && each)
            rc = each(&(struct db_row){&OPS, statement}, context, err);
    }
    if (rc == 0 && code != SQLITE_DONE)
        rc = fail(conn, code, err);
    /* A statement that ran out of memory may go on failing, so the connection starts afresh. */
    if (code == SQLITE_NOMEM)
        db->broken = true;
    if (rc == 0 && changed)
        *changed = sqlite3_changes(conn->handle);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return rc;
}

static int begin(struct db *db, enum db_mode mode, struct error *err)
{
    struct sqlite_connection *conn = (struct sqlite_connection *)db;
    bool lazy = mode == DB_WRITE_LAZY;

    conn->adds = mode != DB_READ && mode != DB_WRITE_FREE;
    if (mode == DB_READ)
        return db_run(db, "BEGIN", NULL, NULL, err);
    /* Space that the reserve gave up is for deleting; other writes wait until it is back. */
    if (conn->adds && data_dir_refill_reserve(conn->folder, err) < 0)
        return -1;
    if (lazy != conn->lazy) {
        if (run_script(db, lazy ? "PRAGMA synchronous=NORMAL" : "PRAGMA synchronous=FULL", err) <
            0) {
            db->broken =
                true; /* The connection may now be lazy or durable, so it must not be used again. */
            return -1;
        }
        conn->lazy = lazy;
    }
    return db_run(db, "BEGIN IMMEDIATE", NULL, NULL, err);
}

/* The file gets shorter only when the log is copied into it. A long reader puts that off. */
static void shrink_files(sqlite3 *handle)
{
    sqlite3_busy_timeout(handle, SHRINK_TIMEOUT_MS);
    (void)sqlite3_wal_checkpoint_v2(handle, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    sqlite3_busy_timeout(handle, BUSY_TIMEOUT_MS);
}

/* Gives the main file room for the pages that are still only in the log. Otherwise a full disk
 * could keep the log from ever being copied and written afresh, and deleting would outgrow the
 * reserve. */
static int allocate_pages(struct sqlite_connection *conn, struct error *err)
{
    int page_size = PAGE_SIZE;
    int64_t pages = 0;

    if (db_query_int(&conn->base, "PRAGMA page_count", NULL, 0, &pages, err) < 0)
        return -1;
    sqlite3_int64 size = pages * PAGE_SIZE;

    /* SQLite acts on the hint only in a file that has a chunk size. */
    (void)sqlite3_file_control(conn->handle, "main", SQLITE_FCNTL_CHUNK_SIZE, &page_size);
    /* A failed write sets errno. A build that calls posix_fallocate instead gives no cause. */
    errno = ENOSPC;
    if (sqlite3_file_control(conn->handle, "main", SQLITE_FCNTL_SIZE_HINT, &size) == SQLITE_OK)
        return 0;
    if (errno == ENOSPC || errno == EDQUOT)
        return fail(conn, SQLITE_FULL, err);
    return error_set_errno(err, errno, "making room in the index");
}

static int commit(struct db *db, struct error *err)
{
    struct sqlite_connection *conn = (struct sqlite_connection *)db;

    if ((conn->adds && allocate_pages(conn, err) < 0) || db_run(db, "COMMIT", NULL, NULL, err) < 0)
        return -1;
    if (conn->compacted)
        shrink_files(conn->handle);
    conn->compacted = false;
    return 0;
}

static void rollback(struct db *db)
{
    struct error ignored;

    if (!sqlite3_get_autocommit(((struct sqlite_connection *)db)->handle) &&
        db_run(db, "ROLLBACK", NULL, NULL, &ignored) < 0)
        db->broken = true;
}

/* Even a reader needs a little space, for the log and its shared memory, if it is the first. */
static bool retry(struct db_driver *base, struct db *db, enum db_mode mode, unsigned attempt,
                  struct error *err)
{
    if (err->kind != ERROR_NO_SPACE || (mode != DB_WRITE_FREE && mode != DB_READ))
        return false;
    /* A log that was copied into the main file is written again from its start. */
    if (db && mode == DB_WRITE_FREE && attempt == 1) {
        (void)sqlite3_wal_checkpoint(((struct sqlite_connection *)db)->handle, NULL);
        return true;
    }
    return data_dir_spend_reserve(((struct sqlite_driver *)base)->folder, attempt);
}

static int has_table(struct db *db, const char *name, bool *out, struct error *err)
{
    int64_t found = 0;

    if (db_query_int(db, "SELECT 1 FROM sqlite_master WHERE name = $1", DB_ARGS(DB_TEXT(name)), 0,
                     &found, err) < 0)
        return -1;
    *out = found != 0;
    return 0;
}

static int read_clock(struct db *db, int64_t *ms, struct error *err)
{
    (void)db;
    (void)err;
    *ms = clock_now_ms();
    return 0;
}

static bool row_is_null(const struct db_row *row, int column)
{
    return sqlite3_column_type(row->handle, column) == SQLITE_NULL;
}

static int64_t row_int(const struct db_row *row, int column)
{
    return sqlite3_column_int64(row->handle, column);
}

static const char *row_text(const struct db_row *row, int column)
{
    const unsigned char *text = sqlite3_column_text(row->handle, column);

    return text ? (const char *)text : "";
}

static struct bytes row_blob(const struct db_row *row, int column)
{
    const uint8_t *data = sqlite3_column_blob(row->handle, column);

    if (!data)
        return (struct bytes){(const uint8_t *)"", 0};
    return (struct bytes){data, (size_t)sqlite3_column_bytes(row->handle, column)};
}

#define FAULTS "FROM pragma_integrity_check WHERE integrity_check <> 'ok'"

/* SQLite lists a page that it could not read or find memory for among the faults. So a fault counts
 * only if it is found twice, with no read refused. */
static int check(struct db *db, db_row_fn *each, void *context, struct error *err)
{
    struct page_watch *watch = ((struct sqlite_connection *)db)->watch;
    unsigned failed_reads = watch->failed_reads;
    int64_t faults = 1;

    for (int pass = 0; pass < 2 && faults > 0; pass++) {
        if (db_query_int(db, "SELECT COUNT(*) " FAULTS, NULL, 0, &faults, err) < 0)
            return -1;
    }
    if (faults == 0)
        return 0;
    if (watch->failed_reads != failed_reads)
        return error_set(err, ERROR_IO, "the index: its disk failed a read");
    watch->damaged = true;
    return db_query(db, "SELECT * " FAULTS, NULL, each, context, err);
}

static int reindex(struct db *db, struct error *err)
{
    return run_script(db, "REINDEX", err);
}

static bool is_damaged(const struct db_driver *driver)
{
    return ((const struct sqlite_driver *)driver)->watch.damaged;
}

static int empty_log(struct sqlite_connection *conn, struct error *err)
{
    int code =
        sqlite3_wal_checkpoint_v2(conn->handle, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);

    return code == SQLITE_OK ? 0 : fail(conn, code, err);
}

static int rewrite(struct db_driver *driver, bool accept, uint64_t *corrected,
                   uint64_t *uncorrectable, struct error *err)
{
    struct page_repairs repairs = {0};
    struct sqlite_connection *conn;
    struct db *db = NULL;
    int code, rc;

    if (connect_to(driver, true, &db, err) < 0)
        return -1;
    conn = (struct sqlite_connection *)db;
    rc = empty_log(conn, err);
    code = rc == 0 ? page_sums_rewrite(conn->handle, accept, &repairs) : SQLITE_OK;
    if (code != SQLITE_OK)
        rc = error_set(err, ERROR_IO, "rewriting the index: %s", sqlite3_errstr(code));
    disconnect(db);
    *corrected = repairs.corrected;
    *uncorrectable = repairs.uncorrectable;
    return rc;
}

static int compact(struct db *db, bool *more, struct error *err)
{
    int64_t before = 0, after = 0;

    if (db_query_int(db, "PRAGMA freelist_count", NULL, 0, &before, err) < 0 ||
        run_script(db, "PRAGMA incremental_vacuum(256)", err) < 0 ||
        db_query_int(db, "PRAGMA freelist_count", NULL, 0, &after, err) < 0)
        return -1;
    *more = after > 0 && after < before;
    ((struct sqlite_connection *)db)->compacted = before > 0 && !*more;
    return 0;
}

static int copy(struct db *db, const char *path, struct error *err)
{
    struct page_watch watch = {.has_sums = ((struct sqlite_connection *)db)->watch->has_sums};
    struct sqlite_connection copy = {.watch = &watch};
    int code =
        page_sums_open(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, copy.watch, &copy.handle);
    sqlite3 *target = copy.handle;
    int rc;

    /* The copy is scratch, and is never used after a crash. */
    if (code == SQLITE_OK)
        code = sqlite3_exec(target, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF", NULL,
                            NULL, NULL);
    if (code == SQLITE_OK) {
        sqlite3 *source = ((struct sqlite_connection *)db)->handle;
        sqlite3_backup *backup = sqlite3_backup_init(target, "main", source, "main");

        code = backup ? sqlite3_backup_step(backup, -1) : sqlite3_errcode(target);
        sqlite3_backup_finish(backup);
    }
    rc = code == SQLITE_DONE ? 0 : fail(&copy, code, err);
    sqlite3_close(target);
    return rc;
}

static void free_driver(struct db_driver *base)
{
    buffer_release(&((struct sqlite_driver *)base)->uri);
    free(base);
}

static const struct db_ops OPS = {
    .free = free_driver,
    .connect = connect_to,
    .disconnect = disconnect,
    .begin = begin,
    .commit = commit,
    .rollback = rollback,
    .retry = retry,
    .statement = run_statement,
    .script = run_script,
    .has_table = has_table,
    .now = read_clock,
    .row_is_null = row_is_null,
    .row_int = row_int,
    .row_text = row_text,
    .row_blob = row_blob,
    .check = check,
    .reindex = reindex,
    .compact = compact,
    .copy = copy,
    .is_damaged = is_damaged,
    .rewrite = rewrite,
};

static int has_content(const struct data_dir *folder, const char *name, bool *out,
                       struct error *err)
{
    struct stat status = {0};

    if (fs_stat(folder->fd, name, &status, err) < 0 && err->kind != ERROR_NOT_FOUND)
        return -1;
    *out = status.st_size > 0;
    return 0;
}

static int write_uri(const struct data_dir *folder, struct buffer *uri, struct error *err)
{
    bool logged = true;

    if (folder->read_only && has_content(folder, DATA_DIR_INDEX_FILE "-wal", &logged, err) < 0)
        return -1;
    if (buffer_append_text(uri, "file:", err) < 0)
        return -1;
    for (const char *at = folder->path; *at; at++) {
        if (buffer_printf(uri, err, strchr("%?#", *at) ? "%%%02x" : "%c", *at) < 0)
            return -1;
    }
    /* With no log to replay and no server, SQLite need not create files beside the index. */
    return buffer_printf(uri, err, "/" DATA_DIR_INDEX_FILE "%s", logged ? "" : "?immutable=1");
}

static int find_page_sums(struct sqlite_driver *driver, struct error *err)
{
    uint8_t room = 0;
    size_t size = 0;
    int fd = -1;
    int rc;

    if (fs_open(driver->folder->fd, DATA_DIR_INDEX_FILE, O_RDONLY, &fd, err) < 0)
        return -1;
    rc = fs_read(fd, &room, 1, PAGE_ROOM_AT, &size, err);
    fs_close(&fd);
    driver->watch.has_sums = room != 0;
    return rc;
}

/* Writes a durable copy that has page checksums, and leaves the index with an empty log. */
static int write_summed_copy(struct sqlite_connection *conn, const char *path, struct error *err)
{
    struct stat status;
    int fd = -1, rc = -1;

    /* Checksums must not vouch for damage that is there already. */
    if (check(&conn->base, NULL, NULL, err) < 0)
        return -1;
    if (conn->watch->damaged)
        return error_set(err, ERROR_DAMAGED, "it is damaged");
    if (empty_log(conn, err) < 0 ||
        fs_stat(conn->folder->fd, DATA_DIR_INDEX_FILE, &status, err) < 0 ||
        data_dir_require_room(conn->folder, (uint64_t)status.st_size, err) < 0)
        return -1;
    if (fs_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, &fd, err) == 0 &&
        db_run(&conn->base, "VACUUM INTO $1", DB_ARGS(DB_TEXT(path)), NULL, err) == 0)
        rc = fchmod(fd, status.st_mode & ACCESSPERMS) == 0
                 ? fs_sync(fd, err)
                 : error_set_errno(err, errno, "setting the mode of %s", path);
    fs_close(&fd);
    return rc;
}

/* An index of format 1 has no room for page checksums, so a copy that has takes its place. If none
 * can be made, as on a full disk, the index is used as it is until the next start. */
static int add_page_sums(struct sqlite_driver *driver, struct error *err)
{
    bool copied = false;
    struct db *db = NULL;
    uint64_t pages;
    char *path = data_dir_scratch_path(driver->folder, err);
    int rc = 0;

    if (!path)
        return -1;
    if (connect_to(&driver->base, true, &db, err) == 0) {
        copied = write_summed_copy((struct sqlite_connection *)db, path, err) == 0;
        disconnect(db);
    }
    if (!copied) {
        log_message(LOG_WARN, "page checksums were not added to the index: %s", err->message);
        (void)fs_remove(AT_FDCWD, path, err);
    } else if (fs_rename(driver->folder->fd, path, DATA_DIR_INDEX_FILE, err) < 0 ||
               fs_sync(driver->folder->fd, err) < 0 ||
               rewrite(&driver->base, false, &pages, &pages, err) < 0) {
        rc = -1;
    }
    free(path);
    return rc;
}

int sqlite_driver_open(struct data_dir *folder, bool may_create, bool salvage,
                       struct db_driver **out, struct error *err)
{
    struct sqlite_driver *driver;
    bool exists = false;

    /* Asked first, because SQLite takes an empty file for a new database and deletes its log. */
    if (has_content(folder, DATA_DIR_INDEX_FILE, &exists, err) < 0)
        return -1;
    if (!exists && !may_create)
        return error_set(err, ERROR_DAMAGED,
                         "the index, " DATA_DIR_INDEX_FILE
                         ", is missing or empty; restore it from a "
                         "backup, or check --data and --index");
    driver = mem_alloc(1, sizeof *driver, err);
    if (!driver)
        return -1;
    driver->base =
        (struct db_driver){&OPS, MAX_READERS, "INTEGER PRIMARY KEY AUTOINCREMENT", "BLOB", "TEXT"};
    driver->folder = folder;
    driver->flags = SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX | (exists ? 0 : SQLITE_OPEN_CREATE) |
                    (folder->read_only ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE);
    driver->watch.salvage = salvage;
    if (write_uri(folder, &driver->uri, err) < 0 || (exists && find_page_sums(driver, err) < 0) ||
        (exists && !salvage && !driver->watch.has_sums && add_page_sums(driver, err) < 0)) {
        free_driver(&driver->base);
        return -1;
    }
    *out = &driver->base;
    return 0;
}
