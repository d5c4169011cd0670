/* The index in PostgreSQL, which any number of processes may share.
 *
 * 1. Write transactions take turns under one advisory lock.
 * 2. Every one is durable, DB_WRITE_LAZY too: this process outlives a crash of the database, and
 *    would go on to acknowledge an upload whose earlier references were lost.
 * 3. Each leaves a receipt, which tells whether a commit whose reply was lost took effect.
 * 4. None succeeds before the synchronous standbys have it. The receipt makes each one a real
 *    write, so its success also vouches for all that was visible before it.
 * 5. While the standbys keep a commit waiting, other writes are refused instead of piling up. */
#ifndef STORAGE_POSTGRES_DRIVER_H
#define STORAGE_POSTGRES_DRIVER_H

#include "storage/index/driver.h"

/* What db_now gives, as SQL. */
#define POSTGRES_NOW_MS "(EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::BIGINT"

/* Checks the URL, and contacts nobody yet. */
int postgres_driver_open(const char *url, struct db_driver **out, struct error *err);

/* A connection outside the pool and its transactions, as pg_connection_open makes it for one that
 * need not write. The caller ends *out with its ops->disconnect. */
int postgres_connect_aside(const struct db_driver *driver, struct db **out, struct error *err);

#endif
