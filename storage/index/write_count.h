/* The index counts the writes that clients were promised. A count that is lower than it once was
 * shows that the index has gone back in time. */
#ifndef STORAGE_INDEX_WRITE_COUNT_H
#define STORAGE_INDEX_WRITE_COUNT_H

#include <stdatomic.h>

#include "storage/index/db.h"

/* What this process knows of the count. */
struct write_count {
    _Atomic int64_t reached; /* The highest that is known to have been durable. */
    atomic_bool gone_back;
};

struct write_count *index_write_count(struct index *index);
void write_count_raise(struct write_count *count, int64_t reached);

/* For db_transact: counts the transaction and gives its number. In an index that has gone back,
 * it also records that, since the count will soon catch up. */
int write_count_add(struct db *db, struct write_count *count, int64_t *number, struct error *err);
/* Inside a transaction. */
int write_count_set(struct db *db, int64_t number, struct error *err);

/* Raises `reached` to the index's count, which the caller has made durable. */
int index_adopt_count(struct index *index, struct error *err);
/* Sets or clears `gone_back`, by what the index holds now. */
int index_compare_count(struct index *index, struct error *err);
/* Takes the index for the present one: its count goes past all that any replica has seen. */
int index_accept_count(struct index *index, struct error *err);

#endif
