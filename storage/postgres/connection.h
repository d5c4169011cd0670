/* One connection to PostgreSQL: statements with binary values, and rows as they arrive.
 * A lost or silent server is ERROR_UNAVAILABLE, "index_unavailable", and marks it broken. */
#ifndef STORAGE_POSTGRES_CONNECTION_H
#define STORAGE_POSTGRES_CONNECTION_H

#include <libpq-fe.h>

#include "storage/index/driver.h"

enum { PG_SILENCE_MS = 120 * 1000 };

struct pg_connection {
    struct db base;
    PGconn *handle;
    const char **prepared; /* Statement i is prepared under the name "s<i>". */
    size_t prepared_count, prepared_capacity;
    int silence_ms; /* How long a reply may take; opening sets PG_SILENCE_MS. */
    bool warned;    /* Set by every warning from the server. */
};

/* Fills a connection that is zeroed but for base.ops, or one that was closed. It must not move
 * afterwards. It takes the first of the URL's hosts that can be written to; if there is none, and
 * `must_write` is false, a primary that is read-only. A standby will not do, since the primary
 * would not see the leases that are taken there. */
int pg_connection_open(struct pg_connection *connection, const char *url, bool must_write,
                       struct error *err);
void pg_connection_close(struct pg_connection *connection);

/* As pg_script. *changed gets the number of rows that the last statement touched. */
int pg_script_count(struct db *db, const char *sql, int64_t *changed, struct error *err);

/* These are as in struct db_ops. */
int pg_statement(struct db *db, const char *sql, const struct db_value *args, db_row_fn *each,
                 void *context, int64_t *changed, struct error *err);
int pg_script(struct db *db, const char *sql, struct error *err);
bool pg_row_is_null(const struct db_row *row, int column);
int64_t pg_row_int(const struct db_row *row, int column);
const char *pg_row_text(const struct db_row *row, int column);
struct bytes pg_row_blob(const struct db_row *row, int column);

#endif
