/* Room for the plain bytes of a compressed blob. Getting it never waits.
 *
 * It comes from the memory budget. When that is all in use, it is a mapped scratch file, so touch
 * it only inside blob_guard. If the disk is full too, it passes the budget: reading must go on. */
#ifndef STORAGE_BLOBS_DECODED_H
#define STORAGE_BLOBS_DECODED_H

#include "storage/storage.h"

/* Zeroed, it is safe to release. */
struct decoded {
    uint8_t *data;
    size_t size;
    bool in_file;
};

int decoded_take(struct storage *storage, size_t size, struct decoded *out, struct error *err);
void decoded_release(struct storage *storage, struct decoded *decoded);

#endif
