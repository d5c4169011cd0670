/* The bytes of a blob on its way in.
 *
 * They start on the heap. Once they are too many for the index they move to one of a few blocks of
 * memory that all uploads share or, if slow clients hold them all, to a scratch file. */
#ifndef STORAGE_BLOBS_BUFFER_H
#define STORAGE_BLOBS_BUFFER_H

#include <pthread.h>
#include <stdbool.h>

#include "base/budget.h"
#include "base/buffer.h"
#include "storage/data_dir.h"

struct blob_buffer_supply {
    struct budget *budget;
    struct data_dir *folder;
    pthread_mutex_t lock;
    pthread_cond_t returned;
    unsigned lent;
    unsigned finished; /* Lent blocks that are finished, and so return without any client. */
};

struct blob_buffer {
    struct blob_buffer_supply *supply;
    size_t size;
    struct buffer tail; /* The last bytes, which are in neither of the next two. */
    uint8_t *memory;
    int scratch;
    struct bytes bytes;       /* All of them, once it is finished. They may be a mapped file. */
    struct blob_buffer *next; /* For its owner's list. */
};

void blob_buffer_supply_init(struct blob_buffer_supply *supply, struct budget *budget,
                             struct data_dir *folder);
void blob_buffer_supply_release(struct blob_buffer_supply *supply);

/* blob_buffer_free accepts NULL. */
struct blob_buffer *blob_buffer_new(struct blob_buffer_supply *supply, struct error *err);
void blob_buffer_free(struct blob_buffer *buffer);
int blob_buffer_append(struct blob_buffer *buffer, const void *data, size_t size,
                       struct error *err);
/* Sets `bytes`; nothing is appended afterwards. */
int blob_buffer_finish(struct blob_buffer *buffer, struct error *err);

#endif
