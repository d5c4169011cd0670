/* The index as one SQLite file in the data folder, in WAL mode. */
#ifndef STORAGE_INDEX_SQLITE_H
#define STORAGE_INDEX_SQLITE_H

#include "storage/data_dir.h"
#include "storage/index/driver.h"

/* Unless `may_create`, a missing or empty file is ERROR_DAMAGED. With `salvage`, which a read-only
 * folder needs, pages that fail their checksums are read as they are. The folder must outlive *out.
 */
int sqlite_driver_open(struct data_dir *folder, bool may_create, bool salvage,
                       struct db_driver **out, struct error *err);

#endif
