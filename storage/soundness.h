/* Whether the index may be trusted with removing anything. docs/storage.md has the design.
 *
 * An index is sound unless it is damaged, which its pages' checksums show, or has gone back in
 * time, which the witness shows: a copy of the index's count of writes that lies with the blobs. */
#ifndef STORAGE_SOUNDNESS_H
#define STORAGE_SOUNDNESS_H

#include <stdint.h>

#include "storage/storage.h"

/* Fails with ERROR_DAMAGED if the index is known not to be sound, and logs that the first time.
 * It reads nothing. */
int soundness_require(struct storage *storage, struct error *err);
/* Compares the index with the witness. What it finds shows in soundness_require. */
int soundness_compare(struct storage *storage, struct error *err);
/* Reads the whole of an SQLite index. What it finds shows in soundness_require. */
int soundness_inspect(struct storage *storage, struct error *err);

/* Brings the witness up to the index's last write, durably. It costs nothing if there was none. A
 * failure is only logged: the write has happened, and the next call tries again. */
void soundness_witness(struct storage *storage);

/* The two steps of a repair, on a storage that was opened for one. */

/* Corrects the pages that have one flipped bit, and rebuilds what follows from the index's rows:
 * its look-up trees and totals. */
int soundness_rebuild(struct storage *storage, uint64_t *corrected_pages, struct error *err);

struct repair_outcome {
    uint64_t uncorrectable_pages;
    bool had_gone_back;
};

/* Takes an index that has gone back in time for the present one.
 * Pages that cannot be corrected stay bad unless the caller has `verified` all that they hold. */
int soundness_accept(struct storage *storage, bool verified, struct repair_outcome *out,
                     struct error *err);

#endif
