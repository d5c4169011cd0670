/* The bytes of a blob on its way in.
 *
 * A draft starts on the heap. Once it is too large for the index it moves to one of a few buffers
 * that all uploads share or, if slow clients hold them all, to a scratch file. */
#ifndef STORAGE_BLOBS_BUFFER_H
#define STORAGE_BLOBS_BUFFER_H

#include <pthread.h>
#include <stdbool.h>

#include "base/budget.h"
#include "base/buffer.h"
#include "storage/data_dir.h"

struct draft_supply {
    struct budget *budget;
    struct data_dir *folder;
    pthread_mutex_t lock;
    pthread_cond_t returned;
    unsigned lent;
    unsigned sealed; /* Those of the lent buffers that come back whatever any client does. */
};

struct blob_draft {
    struct draft_supply *supply;
    size_t size;
    struct buffer tail; /* The last bytes, which are in neither of the next two. */
    uint8_t *memory;
    int scratch;
    struct bytes bytes;      /* All of them, once it is sealed. They may be a mapped file. */
    struct blob_draft *next; /* Its owner's. */
};

void draft_supply_init(struct draft_supply *supply, struct budget *budget, struct data_dir *folder);
void draft_supply_release(struct draft_supply *supply);

/* draft_free accepts NULL. */
struct blob_draft *draft_new(struct draft_supply *supply, struct error *err);
void draft_free(struct blob_draft *draft);
int draft_append(struct blob_draft *draft, const void *data, size_t size, struct error *err);
/* Sets `bytes`; nothing is appended afterwards. */
int draft_seal(struct blob_draft *draft, struct error *err);

#endif
