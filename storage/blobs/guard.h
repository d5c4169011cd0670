/* Touching bytes that may be a mapped file. A failing disk or a truncated file raises SIGBUS there,
 * which each of these functions turns into ERROR_DAMAGED. */
#ifndef STORAGE_BLOBS_GUARD_H
#define STORAGE_BLOBS_GUARD_H

#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"

/* Runs `body`, which a SIGBUS leaves by a jump. So while it touches such bytes it holds no lock,
 * and whatever it owns is reachable from `context`. It may open and close blobs. Guards nest, and
 * cost no system call. */
int blob_guard(int (*body)(void *context, struct error *err), void *context, struct error *err);

int blob_guarded_copy(void *to, const void *from, size_t size, struct error *err);
int blob_guarded_equal(struct bytes a, struct bytes b, bool *out, struct error *err);
int blob_guarded_digest(struct bytes bytes, struct digest *out, struct error *err);
int blob_guarded_checksum(struct bytes bytes, uint64_t *out, struct error *err);

#endif
