/* How an upload gets its blobs into the index: it offers each one, and the index adds it, matches
 * it with a stored one, or heals a stored one with it. */
#ifndef STORAGE_INDEX_OFFERS_H
#define STORAGE_INDEX_OFFERS_H

#include "storage/index/blobs.h"

enum offer_result {
    OFFER_ADDED,
    OFFER_HEALED,     /* It took the place of a damaged or compressed copy. */
    OFFER_MATCHED,    /* A sound copy was there and is now referenced. */
    OFFER_UNMATCHED,  /* The copy that it counted on has gone or is damaged. */
    OFFER_FILE_ENDED, /* The file is no longer arriving. */
    OFFER_PAST_CAP,
};

/* A blob that a file wants a reference to. A small one comes with its `data`, and a newly written
 * one with its `key`. With neither, it is to use the stored object `seen_key`. If both keys are
 * set, the new object replaces `seen_key`, which was found to be damaged or compressed. */
struct blob_offer {
    int64_t file;
    struct digest digest;
    size_t size;
    uint64_t checksum;
    const uint8_t *data;
    const char *key; /* Of a durable object. */
    const char *seen_key;
    enum offer_result result;
    struct blob_offer *next;
};

/* Applies a list of offers in one lazy transaction. `max_bytes` is 0 for no cap. */
int index_blobs_offer(struct index *index, struct blob_offer *offers, uint64_t max_bytes,
                      struct error *err);

#endif
