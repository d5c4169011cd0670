/* Getting one blob's plain bytes and checking them, with no cache. */
#ifndef STORAGE_BLOBS_LOAD_H
#define STORAGE_BLOBS_LOAD_H

#include "storage/blobs/decoded.h"
#include "storage/blobs/objects.h"
#include "storage/index/blobs.h"
#include "storage/storage.h"

enum load_check {
    LOAD_QUICK,    /* By the checksum. */
    LOAD_FRESH,    /* The same, on bytes that come from no cache. */
    LOAD_THOROUGH, /* By the SHA-256 too. */
};

/* Zeroed, it is safe to release. */
struct loaded_blob {
    struct blob_row row;
    struct bytes bytes; /* Those of one of the next three. */
    struct object_map map;
    struct buffer data;
    struct decoded decoded;
};

/* A digest that the index lacks is ERROR_NOT_FOUND. Whether the blob is ERROR_DAMAGED or sound
 * again is noted in its row; a damaged base is noted in the base's row alone. A failure leaves
 * nothing to release. */
int blob_load(struct storage *storage, const struct digest *digest, enum load_check check,
              struct loaded_blob *out, struct error *err);
/* The same for the very object that `row` names, whether or not the index still has the row. The
 * bytes are the stored ones, compressed or not. */
int blob_load_object(struct storage *storage, const struct blob_row *row, struct loaded_blob *out,
                     struct error *err);
/* Checks thoroughly whether the object `row->key`, of `row->stored_size` bytes, holds the blob,
 * and fills in the rest of how it is stored. ERROR_DAMAGED if it does not. It notes nothing. */
int blob_recognise_object(struct storage *storage, struct blob_row *row, struct error *err);
/* Whether a load failed because the blob or its base is damaged, or was collected. */
bool blob_is_unreadable(const struct error *err);
void loaded_blob_release(struct storage *storage, struct loaded_blob *blob);

#endif
