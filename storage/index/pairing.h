/* An index remembers where its objects are. Started beside another bucket, a server would take
 * every blob for lost and scatter new ones where the other replicas cannot find them. */
#ifndef STORAGE_INDEX_PAIRING_H
#define STORAGE_INDEX_PAIRING_H

#include "storage/index/db.h"

/* `location` is s3://BUCKET/PREFIX/, or "" for the data folder. ERROR_CONFLICT if the index
 * remembers another. If it remembers none and `may_pair` is set, it now remembers this one. */
int index_pair(struct index *index, const char *location, bool may_pair, struct error *err);
/* Inside a transaction: pairs it whatever it was paired with. */
int pairing_put(struct db *db, const char *location, struct error *err);

#endif
