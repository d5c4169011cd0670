#include "storage/blobs/pipeline.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/metrics.h"
#include "base/pool.h"
#include "storage/blobs/cache.h"
#include "storage/blobs/identify.h"
#include "storage/blobs/reader.h"
#include "storage/blobs/writer.h"
#include "storage/parts.h"

enum {
    MAX_HASHERS = 12,
    MAX_UNPUBLISHED = 64, /* Each holds a file descriptor, and dirty pages. */
    OBJECTS_PER_SHELF = 256,
};

struct task {
    struct pool_job job;
    struct pipeline *pipeline;
    struct pipeline_client *client;
    size_t number;
    struct blob_buffer *buffer;
    bool hashed;
    struct blob_row seen; /* What the index had for the digest. */
    struct blob_offer offer;
    struct object_write write;
    int64_t written_at;
    /* Under the pipeline's lock. */
    struct task *next_in_flight;
    struct task *waiters; /* Those with the same digest. */
    struct task *next;    /* Among waiters, or among the written. */
};

struct pipeline {
    struct pool_job publish;
    struct storage *storage;
    struct blob_buffer_supply supply;
    struct pool *workers, *publisher;
    unsigned worker_count;
    pthread_mutex_t lock;
    pthread_cond_t published;
    struct task *in_flight;
    struct task *written;
    unsigned unpublished;
    bool publishing;
    unsigned object_count;
};

static struct task **find_in_flight(struct pipeline *pipeline, const struct digest *digest)
{
    struct task **at = &pipeline->in_flight;

    while (*at && !digest_equal(&(*at)->offer.digest, digest))
        at = &(*at)->next_in_flight;
    return at;
}

/* False if the task now waits for another, and may already be running again. */
static bool start_or_wait(struct task *task)
{
    struct pipeline *pipeline = task->pipeline;
    struct task **at;
    bool first;

    pthread_mutex_lock(&pipeline->lock);
    at = find_in_flight(pipeline, &task->offer.digest);
    first = !*at;
    if (first) {
        *at = task;
    } else {
        task->next = (*at)->waiters;
        (*at)->waiters = task;
    }
    pthread_mutex_unlock(&pipeline->lock);
    return first;
}

static void free_buffer(struct task *task)
{
    if (!task->buffer)
        return;
    blob_buffer_free(task->buffer);
    task->buffer = NULL;
    task->client->buffer_freed(task->client);
}

static void finish(struct task *task, const struct error *failure)
{
    struct pipeline *pipeline = task->pipeline;
    struct task **at;

    pthread_mutex_lock(&pipeline->lock);
    at = find_in_flight(pipeline, &task->offer.digest);
    if (*at == task)
        *at = task->next_in_flight;
    pthread_mutex_unlock(&pipeline->lock);
    while (task->waiters) {
        struct task *waiter = task->waiters;

        task->waiters = waiter->next;
        pool_submit(pipeline->workers, &waiter->job);
    }
    free_buffer(task);
    task->client->finished(task->client, task->number, &task->offer.digest, failure);
    free(task);
}

int pipeline_account(struct storage *storage, const struct blob_offer *offer, struct error *err)
{
    if (offer->result == OFFER_FILE_ENDED)
        return error_set_code(err, CODE_UPLOAD_ENDED,
                              "the upload was ended by a newer one of the same path, or its "
                              "version was deleted or expired");
    if (offer->result == OFFER_PAST_CAP)
        return error_set(err, ERROR_NO_SPACE,
                         "the store is at its --max-bytes of %" PRIu64
                         "; delete versions and POST /v1/admin/gc, or raise the cap",
                         storage->max_bytes);
    if (offer->result == OFFER_MATCHED) {
        metrics_add(COUNTER_BLOB_BYTES_MATCHED, offer->size);
        return 0;
    }
    if (offer->result == OFFER_HEALED)
        blob_cache_forget(storage->cache, &offer->digest);
    metrics_add(COUNTER_BLOBS_WRITTEN, 1);
    metrics_add(COUNTER_BLOB_BYTES_WRITTEN, offer->size);
    return 0;
}

/* Removes an object at once. The caller must be sure that no row names it. */
static void discard_object(struct storage *storage, const char *key)
{
    struct error ignored;

    if (storage->objects->ops->remove(storage->objects, key, &ignored) < 0)
        storage->has_orphans = true;
}

/* *unsure is set if the index may name the objects even though the call failed. */
static int name_objects(struct storage *storage, struct task *batch, bool *unsure,
                        struct error *err)
{
    struct object_store *objects = storage->objects;
    int64_t oldest = INT64_MAX;

    for (struct task *task = batch; task; task = task->next) {
        task->write.next = task->next ? &task->next->write : NULL;
        task->offer.next = task->next ? &task->next->offer : NULL;
        oldest = task->written_at < oldest ? task->written_at : oldest;
    }
    /* The bytes are durable before the index names them. */
    if (objects->ops->sync && objects->ops->sync(objects, &batch->write, err) < 0)
        return -1;
    if (storage->cluster && clock_now_ms() - oldest > CLUSTER_WRITE_LIMIT_MS)
        return error_set(err, ERROR_UNAVAILABLE, "storing a blob took too long; try again");
    if (index_blobs_offer(storage->index, &batch->offer, storage->max_bytes, err) == 0)
        return 0;
    *unsure = err->kind != ERROR_NO_SPACE;
    return -1;
}

static void publish_batch(struct storage *storage, struct task *batch)
{
    struct error err;
    bool unsure = false;
    bool failed = name_objects(storage, batch, &unsure, &err) < 0;

    while (batch) {
        struct task *task = batch;

        batch = task->next;
        if (unsure)
            storage->has_orphans = true;
        else if (failed || task->offer.result > OFFER_HEALED)
            discard_object(storage, task->write.key);
        finish(task, failed || pipeline_account(storage, &task->offer, &err) < 0 ? &err : NULL);
    }
}

static void publish(struct pool_job *job)
{
    struct pipeline *pipeline = (struct pipeline *)job;

    pthread_mutex_lock(&pipeline->lock);
    while (pipeline->written) {
        struct task *batch = NULL;
        unsigned count = 0;

        /* Reversed into the order of writing, in which the disk finishes them. */
        for (; pipeline->written; count++) {
            struct task *task = pipeline->written;

            pipeline->written = task->next;
            task->next = batch;
            batch = task;
        }
        pthread_mutex_unlock(&pipeline->lock);
        publish_batch(pipeline->storage, batch);
        pthread_mutex_lock(&pipeline->lock);
        pipeline->unpublished -= count;
        pthread_cond_broadcast(&pipeline->published);
    }
    pipeline->publishing = false;
    pthread_mutex_unlock(&pipeline->lock);
}

/* Waits for a place among the unpublished, and returns the shelf for the new object. */
static unsigned take_place(struct pipeline *pipeline)
{
    unsigned shelf;

    pthread_mutex_lock(&pipeline->lock);
    while (pipeline->unpublished == MAX_UNPUBLISHED)
        pthread_cond_wait(&pipeline->published, &pipeline->lock);
    pipeline->unpublished++;
    shelf = pipeline->object_count++ / OBJECTS_PER_SHELF;
    pthread_mutex_unlock(&pipeline->lock);
    return shelf;
}

/* On success the publisher has the task. */
static int write_object(struct task *task, struct error *err)
{
    struct pipeline *pipeline = task->pipeline;
    struct storage *storage = pipeline->storage;
    int rc = object_key_new(take_place(pipeline), &task->offer.digest, storage->store_id,
                            task->write.key, err);

    task->offer.key = task->write.key;
    task->written_at = clock_now_ms();
    if (rc == 0) {
        rc = storage->objects->ops->put(storage->objects, &task->write, task->buffer->bytes, err);
        if (rc < 0)
            discard_object(storage, task->write.key);
    }
    free_buffer(task);
    pthread_mutex_lock(&pipeline->lock);
    if (rc < 0) {
        pipeline->unpublished--;
        pthread_cond_broadcast(&pipeline->published);
    } else {
        task->next = pipeline->written;
        pipeline->written = task;
        if (!pipeline->publishing)
            pool_submit(pipeline->publisher, &pipeline->publish);
        pipeline->publishing = true;
    }
    pthread_mutex_unlock(&pipeline->lock);
    return rc;
}

static int confirm_object(struct storage *storage, const struct task *task, struct error *err)
{
    struct object_store *objects = storage->objects;
    struct blob *blob = NULL;

    if (task->seen.encoding != CODEC_RAW)
        return blob_verify(storage, &task->offer.digest, err);
    if (objects->ops->confirm)
        return objects->ops->confirm(objects, task->seen.key, task->buffer->bytes, err);
    if (blob_open(storage, &task->offer.digest, &blob, err) < 0)
        return -1;
    blob_close(blob);
    return 0;
}

/* For all the objects that may be on their way, too. */
static bool has_ample_room(struct storage *storage)
{
    struct storage_space space;
    struct error ignored; /* Whatever comes next will meet it too. */

    return storage_space(storage, &space, &ignored) == 0 &&
           space.free_bytes >= (uint64_t)(MAX_UNPUBLISHED + 1) * BLOB_SIZE;
}

/* References the stored blob if it is sound; else the offer's result stays OFFER_UNMATCHED. */
static int match(struct task *task, struct error *err)
{
    struct storage *storage = task->pipeline->storage;

    task->offer.result = OFFER_UNMATCHED;
    if (index_blob_find(storage->index, &task->offer.digest, &task->seen, NULL, err) < 0)
        return -1;
    if (task->seen.seq == 0)
        return 0;
    task->offer.seen_key = task->seen.key;
    /* New versions are served raw, so these bytes take the place of a compressed blob. */
    if (task->seen.damaged || (task->seen.encoding != CODEC_RAW && has_ample_room(storage)))
        return 0;
    if (confirm_object(storage, task, err) < 0)
        return err->kind == ERROR_DAMAGED || err->kind == ERROR_IO || err->kind == ERROR_NOT_FOUND
                   ? 0
                   : -1;
    return index_blobs_offer(storage->index, &task->offer, storage->max_bytes, err);
}

static void work(struct pool_job *job)
{
    struct task *task = (struct task *)job;
    struct error err;
    int rc = 0;

    if (!task->hashed)
        rc = blob_identify(task->pipeline->storage, task->buffer->bytes, &task->offer.digest,
                           &task->offer.checksum, &err);
    task->hashed = true;
    if (rc == 0 && task->offer.file != 0) {
        if (!start_or_wait(task))
            return;
        rc = match(task, &err);
        if (rc == 0 && task->offer.result != OFFER_UNMATCHED)
            rc = pipeline_account(task->pipeline->storage, &task->offer, &err);
        else if (rc == 0 && write_object(task, &err) == 0)
            return;
        else
            rc = -1;
    }
    finish(task, rc < 0 ? &err : NULL);
}

int pipeline_submit(struct pipeline *pipeline, struct pipeline_client *client, size_t number,
                    struct blob_buffer *buffer, struct error *err)
{
    struct task *task = mem_alloc(1, sizeof *task, err);

    if (!task)
        return -1;
    *task = (struct task){.job.run = work,
                          .pipeline = pipeline,
                          .client = client,
                          .number = number,
                          .buffer = buffer,
                          .offer = {.file = client->file, .size = buffer->size},
                          .write.fd = -1};
    pool_submit(pipeline->workers, &task->job);
    return 0;
}

bool pipeline_is_storing(struct pipeline *pipeline, const struct digest *digest)
{
    bool storing;

    pthread_mutex_lock(&pipeline->lock);
    storing = *find_in_flight(pipeline, digest) != NULL;
    pthread_mutex_unlock(&pipeline->lock);
    return storing;
}

struct blob_buffer_supply *pipeline_supply(struct pipeline *pipeline)
{
    return &pipeline->supply;
}

unsigned pipeline_depth(const struct pipeline *pipeline)
{
    return pipeline->worker_count;
}

int pipeline_new(struct storage *storage, struct pipeline **out, struct error *err)
{
    struct pipeline *pipeline = mem_alloc(1, sizeof *pipeline, err);

    if (!pipeline)
        return -1;
    pipeline->publish.run = publish;
    pipeline->storage = storage;
    pipeline->worker_count =
        (unsigned)min_u64(pool_cpu_count(), MAX_HASHERS) + storage->objects->transfers;
    blob_buffer_supply_init(&pipeline->supply, storage->budget, storage->folder);
    pthread_mutex_init(&pipeline->lock, NULL);
    pthread_cond_init(&pipeline->published, NULL);
    if (random_fill(&pipeline->object_count, sizeof pipeline->object_count, err) < 0 ||
        pool_new(pipeline->worker_count, &pipeline->workers, err) < 0 ||
        pool_new(1, &pipeline->publisher, err) < 0) {
        pipeline_free(pipeline);
        return -1;
    }
    pipeline->object_count -= pipeline->object_count % OBJECTS_PER_SHELF;
    *out = pipeline;
    return 0;
}

void pipeline_free(struct pipeline *pipeline)
{
    if (!pipeline)
        return;
    pool_free(pipeline->workers);
    pool_free(pipeline->publisher);
    blob_buffer_supply_release(&pipeline->supply);
    pthread_cond_destroy(&pipeline->published);
    pthread_mutex_destroy(&pipeline->lock);
    free(pipeline);
}
