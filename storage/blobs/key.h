/* Object keys: SHELF/DIGEST-STORERANDOM, all in hex.
 *
 * The random part means that a delayed removal cannot hit a later object with the same bytes. The
 * store's id keeps a sweep away from objects that another index names. Objects that are written
 * together share a shelf, so that one folder sync serves them all. */
#ifndef STORAGE_BLOBS_KEY_H
#define STORAGE_BLOBS_KEY_H

#include <stdbool.h>

#include "base/digest.h"

enum { OBJECT_SHELF_DIGITS = 3, OBJECT_SHELVES = 4096, OBJECT_KEY_SIZE = 94 };

int object_key_new(unsigned shelf, const struct digest *digest, const char *store_id,
                   char key[OBJECT_KEY_SIZE], struct error *err);
/* False unless the text is a key of that store, or of any store if `store_id` is NULL. */
bool object_key_parse(const char *key, const char *store_id, struct digest *out);

#endif
