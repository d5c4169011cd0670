/* The SHA-256 of views, kept by ETag so that each is computed once. Each call is one transaction.
 */
#ifndef STORAGE_INDEX_VIEW_DIGESTS_H
#define STORAGE_INDEX_VIEW_DIGESTS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/digest.h"

struct index;

int index_view_digest_find(struct index *index, int64_t version, const char *etag,
                           struct digest *out, bool *found, struct error *err);
/* Does nothing if the digest is there already or the version is no longer committed. */
int index_view_digest_put(struct index *index, int64_t version, const char *etag,
                          const struct digest *digest, struct error *err);

#endif
