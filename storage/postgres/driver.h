/* The index in PostgreSQL, which any number of processes may share.
 *
 * 1. Write transactions take turns under one advisory lock.
 * 2. Every one is durable, DB_WRITE_LAZY too: this process outlives a crash of the database, and
 *    would go on to acknowledge an upload whose earlier references were lost.
 * 3. Each leaves a receipt, which tells whether a commit whose reply was lost took effect. */
#ifndef STORAGE_POSTGRES_DRIVER_H
#define STORAGE_POSTGRES_DRIVER_H

#include "storage/index/driver.h"

/* Checks the URL, and contacts nobody yet. */
int postgres_driver_open(const char *url, struct db_driver **out, struct error *err);

#endif
