/* The threads that turn the large buffers of every upload into referenced blobs.
 *
 * Workers hash a buffer, and match it with a stored blob or write a new object. One publisher syncs
 * whatever has been written by then and names it all in one transaction. Only one buffer of a
 * digest is at work at a time; the others wait aside, on no thread, and then find it stored. */
#ifndef STORAGE_BLOBS_PIPELINE_H
#define STORAGE_BLOBS_PIPELINE_H

#include "storage/blobs/buffer.h"
#include "storage/index/offers.h"
#include "storage/storage.h"

struct pipeline;

/* Who submitted a buffer. The calls come from the pipeline's threads: each once, in this order. */
struct pipeline_client {
    int64_t file; /* 0 to hash only. */
    void (*buffer_freed)(struct pipeline_client *client);
    /* `failure` is NULL on success. */
    void (*finished)(struct pipeline_client *client, size_t number, const struct digest *digest,
                     const struct error *failure);
};

/* pipeline_free accepts NULL. Every buffer must have finished. */
int pipeline_new(struct storage *storage, struct pipeline **out, struct error *err);
void pipeline_free(struct pipeline *pipeline);

struct blob_buffer_supply *pipeline_supply(struct pipeline *pipeline);
/* How many unfreed buffers of one client keep the workers busy. */
unsigned pipeline_depth(const struct pipeline *pipeline);
/* On success it owns the buffer, which is finished. */
int pipeline_submit(struct pipeline *pipeline, struct pipeline_client *client, size_t number,
                    struct blob_buffer *buffer, struct error *err);
/* Whether an upload is storing that digest. This is true from before its object is created until
 * the index names the object or the upload has failed. */
bool pipeline_is_storing(struct pipeline *pipeline, const struct digest *digest);

/* Counts an applied offer in the metrics, or turns its refusal into an error. */
int pipeline_account(struct storage *storage, const struct blob_offer *offer, struct error *err);

#endif
