/* The thin layer between the index's SQL and its two drivers. Only storage/ includes it.
 *
 * SQL is written once, in what SQLite and PostgreSQL share: parameters are $1, $2, ...; every
 * integer is 64 bits; text sorts by bytes; RETURNING and ON CONFLICT work; a SUM is CAST to BIGINT.
 * Statements are string literals, prepared once per connection and remembered by their address.
 *
 * Write transactions run one at a time across every process that shares the index, so what one
 * reads stays true until it ends. Read transactions see a snapshot and wait for nobody. */
#ifndef STORAGE_INDEX_DB_H
#define STORAGE_INDEX_DB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

struct index; /* The pool of connections; threads may share it. */
struct db;    /* One connection, inside a transaction. */
struct db_row;

enum db_mode {
    DB_READ,
    DB_WRITE,      /* Durable when it returns. */
    DB_WRITE_LAZY, /* Atomic and visible; durable with the next DB_WRITE. */
    DB_WRITE_FREE, /* As DB_WRITE, for work that frees space: it also runs on a full disk. */
};

enum db_type { DB_TYPE_END, DB_TYPE_NULL, DB_TYPE_INT, DB_TYPE_TEXT, DB_TYPE_BLOB };

struct db_value {
    enum db_type type;
    int64_t number;
    const void *data; /* A NULL text or blob is SQL's NULL. */
    size_t size;
};

#define DB_NULL ((struct db_value){.type = DB_TYPE_NULL})
#define DB_INT(value) ((struct db_value){.type = DB_TYPE_INT, .number = (int64_t)(value)})
#define DB_TEXT(text) ((struct db_value){.type = DB_TYPE_TEXT, .data = (text)})
#define DB_BLOB(bytes, length)                                                                     \
    ((struct db_value){.type = DB_TYPE_BLOB, .data = (bytes), .size = (length)})
/* A statement's parameters. A statement with none takes NULL. */
#define DB_ARGS(...) ((const struct db_value[]){__VA_ARGS__, {.type = DB_TYPE_END}})

typedef int db_body_fn(struct db *db, void *context, struct error *err);
typedef int db_row_fn(const struct db_row *row, void *context, struct error *err);

/* Runs `body` as one transaction: committed if it returns 0, else rolled back. After a lost
 * connection, or on a full disk, it may run again, so it starts by resetting its outputs.
 * A failed statement ends the transaction: the body must return -1. */
int db_transact(struct index *index, enum db_mode mode, db_body_fn *body, void *context,
                struct error *err);

/* Counts this transaction among the writes whose loss must be noticed (see write_count.h).
 * Every DB_WRITE is counted without this call. A lazy one never is, since a power cut may lose it.
 */
void db_count_write(struct db *db);

/* Runs a statement. `changed`, which may be NULL, gets the number of rows that it touched. */
int db_run(struct db *db, const char *sql, const struct db_value *args, int64_t *changed,
           struct error *err);
/* Calls `each` for every row. It must not run other statements. */
int db_query(struct db *db, const char *sql, const struct db_value *args, db_row_fn *each,
             void *context, struct error *err);
/* The first column of the first row, or `absent` if there is no row or it is NULL. */
int db_query_int(struct db *db, const char *sql, const struct db_value *args, int64_t absent,
                 int64_t *out, struct error *err);
/* The time where the database runs: the one clock that all who share the index agree on. */
int db_now(struct db *db, int64_t *ms, struct error *err);

/* Columns count from 0, and their bytes last until `each` returns. NULL reads as 0, "" or empty. */
bool db_row_is_null(const struct db_row *row, int column);
int64_t db_row_int(const struct db_row *row, int column);
const char *db_row_text(const struct db_row *row, int column);
struct bytes db_row_blob(const struct db_row *row, int column);

#endif
