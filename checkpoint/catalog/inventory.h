/* A version's inventory says what it holds, in just the detail that retention needs to tell whether
 * another version can stand in for it. It has items for each tensor, each kind of unread
 * weights, and the files of training state. The stored form is the items by key, and then a
 * checksum. */
#ifndef CHECKPOINT_CATALOG_INVENTORY_H
#define CHECKPOINT_CATALOG_INVENTORY_H

#include <stdbool.h>

#include "base/buffer.h"

/* The values are stored. */
enum {
    INVENTORY_NAN = 1,
    INVENTORY_INF = 2,
    INVENTORY_ROUGH = 4,     /* Half the amount will do. */
    INVENTORY_SHRINKS = 8,   /* More than half the amount will do. */
    INVENTORY_OPTIONAL = 16, /* A stand-in may lack it. */
};

struct inventory_item {
    uint64_t key;    /* A hash of what it is. */
    uint64_t amount; /* Elements, files or bytes. */
    uint8_t flags;
};

/* Appends the stored form, and sorts the items. Of those with one key, the best counts. */
int inventory_encode(struct inventory_item *items, size_t count, struct buffer *out,
                     struct error *err);
/* Whether `later` has every item that `earlier` requires, in an amount that will do, and no NaN
 * or infinity where `earlier` has none. False if either is damaged. */
bool inventory_covers(struct bytes later, struct bytes earlier);
/* The same, but whatever `later` lacks, or has too little of, does not count. */
bool inventory_is_as_finite(struct bytes later, struct bytes earlier);

#endif
