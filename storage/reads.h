/* Which versions were read lately, so that retention spares them for ten minutes.
 *
 * A process writes a version's row of `reads` at most once a minute, and makes it last eleven.
 * Nothing here fails or waits for another replica's transaction. What the index does not take is
 * remembered until it does. Threads may call these functions at once. */
#ifndef STORAGE_READS_H
#define STORAGE_READS_H

#include <stdint.h>

#include "storage/storage.h"

struct reads;

/* For storage_open and storage_close. free() ends *out. */
int reads_new(struct reads **out, struct error *err);

void reads_note(struct storage *storage, int64_t version);
/* Tries again to write what the index did not take. It costs nothing if there is none. */
void reads_flush(struct storage *storage);

#endif
