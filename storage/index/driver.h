/* What a database gives db.c, which adds the pool of connections and the transaction loop.
 * A driver embeds `struct db_driver` first in its own state, and `struct db` in its connection. */
#ifndef STORAGE_INDEX_DRIVER_H
#define STORAGE_INDEX_DRIVER_H

#include "storage/index/db.h"

struct db_driver {
    const struct db_ops *ops;
    unsigned max_readers; /* Connections, beside the one that writes. */
    /* How it spells the schema's SERIAL_KEY, BYTES and NAME_TEXT. */
    const char *serial_key, *bytes, *name_text;
};

struct db {
    const struct db_ops *ops;
    bool broken;     /* Set by the driver: the connection is closed instead of used again. */
    bool counted;    /* The transaction loop's own. */
    struct db *next; /* The pool's own. */
};

struct db_row {
    const struct db_ops *ops;
    void *handle; /* The driver's. */
};

struct db_ops {
    void (*free)(struct db_driver *driver);
    int (*connect)(struct db_driver *driver, bool writer, struct db **out, struct error *err);
    void (*disconnect)(struct db *db);

    /* A write transaction excludes those of other processes; db.c excludes this one's. */
    int (*begin)(struct db *db, enum db_mode mode, struct error *err);
    int (*commit)(struct db *db, struct error *err);
    /* Follows any failure, even of `begin` or `commit`. */
    void (*rollback)(struct db *db);
    /* After the failure of try number `attempt`, from 1: whether to run the transaction again.
     * `db` is NULL if there is no sound connection. It may wait, and may reword `err`. */
    bool (*retry)(struct db_driver *driver, struct db *db, enum db_mode mode, unsigned attempt,
                  struct error *err);

    /* Runs one statement. `each` and `changed` may be NULL. */
    int (*statement)(struct db *db, const char *sql, const struct db_value *args, db_row_fn *each,
                     void *context, int64_t *changed, struct error *err);
    /* Runs several statements, which have no parameters and are not remembered. */
    int (*script)(struct db *db, const char *sql, struct error *err);
    int (*has_table)(struct db *db, const char *name, bool *out, struct error *err);
    int (*now)(struct db *db, int64_t *ms, struct error *err);

    bool (*row_is_null)(const struct db_row *row, int column);
    int64_t (*row_int)(const struct db_row *row, int column);
    const char *(*row_text)(const struct db_row *row, int column);
    struct bytes (*row_blob)(const struct db_row *row, int column);

    /* The rest may be NULL, where the database has its own tools. Each runs in a transaction. */

    /* Gives a row of text for each fault in the database's own structure. */
    int (*check)(struct db *db, db_row_fn *each, void *context, struct error *err);
    /* Builds the look-up trees afresh from the rows. */
    int (*reindex)(struct db *db, struct error *err);
    /* Returns some unused pages to the disk, and says whether more are left. */
    int (*compact)(struct db *db, bool *more, struct error *err);
    /* Writes what the transaction sees as a new SQLite file. */
    int (*copy)(struct db *db, const char *path, struct error *err);

    /* These may be NULL too, and run outside any transaction. */

    /* Whether a connection, or `check`, has met damage since the driver was opened. */
    bool (*is_damaged)(const struct db_driver *driver);
    /* Mends the pages that fail their checksums, as page_sums_rewrite does. */
    int (*rewrite)(struct db_driver *driver, bool accept, uint64_t *corrected,
                   uint64_t *uncorrectable, struct error *err);
};

/* Takes the driver, even on failure. Connections are made on demand.
 * The caller ends *out with index_close, which accepts NULL. */
int index_open(struct db_driver *driver, bool read_only, struct index **out, struct error *err);
void index_close(struct index *index);
struct db_driver *index_driver(const struct index *index);

#endif
