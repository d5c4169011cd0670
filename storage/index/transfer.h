/* Copying every lasting row of one index into another, which is in PostgreSQL. */
#ifndef STORAGE_INDEX_TRANSFER_H
#define STORAGE_INDEX_TRANSFER_H

#include "storage/index/db.h"

/* ERROR_CONFLICT unless `target` is unused or already holds exactly the rows of `source`. */
int index_transfer_check(struct index *source, struct index *target, struct error *err);
/* One transaction, which reads the rows back before it commits and pairs the target with
 * `location`. It does nothing if the rows are there already. */
int index_transfer(struct index *source, struct index *target, const char *location,
                   struct error *err);

#endif
