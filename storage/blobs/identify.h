/* Finding the digest and the checksum of bytes that are about to be stored.
 *
 * SHA-256 is most of the cost of an upload whose bytes are stored already. So the checksum, which
 * is cheap, picks a stored blob, and if that has the very same bytes its digest is theirs. */
#ifndef STORAGE_BLOBS_IDENTIFY_H
#define STORAGE_BLOBS_IDENTIFY_H

#include "base/buffer.h"
#include "base/digest.h"
#include "storage/storage.h"

/* The bytes may be a mapped file. */
int blob_identify(struct storage *storage, struct bytes bytes, struct digest *digest,
                  uint64_t *checksum, struct error *err);

#endif
