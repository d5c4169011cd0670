/* Whether a store can serve at this moment. */
#ifndef CHECKPOINT_UPKEEP_READINESS_H
#define CHECKPOINT_UPKEEP_READINESS_H

#include "checkpoint/store.h"

/* Fails if the index or the blobs do not answer. A full disk is still ready. */
int readiness_check(struct store *store, struct error *err);
/* Fails, saying why, while the index is not sound. Such a store is still ready. It reads nothing.
 */
int readiness_check_index(struct store *store, struct error *err);
/* False while the index is known to take no writes, though it may be read. */
bool readiness_takes_writes(const struct store *store);

#endif
