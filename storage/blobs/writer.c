#include "storage/blobs/writer.h"

#include <assert.h>

#include "base/arena.h"
#include "base/mem.h"
#include "storage/blobs/pipeline.h"
#include "storage/parts.h"

/* Blobs for the index are gathered into one transaction, up to either of these. */
enum { BATCH_BYTES = 256 << 10, BATCH_COUNT = 256 };

struct submitted_blob {
    struct digest digest;
    bool stored;
};

struct small_blob {
    struct blob_offer offer;
    size_t number;
};

struct blob_writer {
    struct pipeline_client client;
    struct storage *storage;
    struct blob_buffer *buffers; /* Those not yet submitted. */
    struct arena batch_memory;
    struct blob_offer *batch, **batch_end; /* Each is a small_blob. */
    size_t batch_bytes, batch_count;

    pthread_mutex_t lock; /* For the rest, which the pipeline's threads change. */
    pthread_cond_t changed;
    struct submitted_blob *entries;
    size_t count, capacity;
    unsigned holding, unfinished; /* Tasks that still have their buffer, and all tasks. */
    struct error failure;         /* The first. */
};

static void on_buffer_freed(struct pipeline_client *client)
{
    struct blob_writer *writer = (struct blob_writer *)client;

    pthread_mutex_lock(&writer->lock);
    writer->holding--;
    pthread_cond_signal(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
}

static void on_finished(struct pipeline_client *client, size_t number, const struct digest *digest,
                        const struct error *failure)
{
    struct blob_writer *writer = (struct blob_writer *)client;

    pthread_mutex_lock(&writer->lock);
    writer->entries[number] = (struct submitted_blob){*digest, !failure};
    if (failure && writer->failure.kind == ERROR_NONE)
        writer->failure = *failure;
    writer->unfinished--;
    pthread_cond_signal(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
}

int blob_writer_open(struct storage *storage, int64_t file, struct blob_writer **out,
                     struct error *err)
{
    struct blob_writer *writer;

    if (storage->read_only)
        return error_set(err, ERROR_FORBIDDEN, "the store is open for reading only");
    writer = mem_alloc(1, sizeof *writer, err);
    if (!writer)
        return -1;
    writer->client = (struct pipeline_client){file, on_buffer_freed, on_finished};
    writer->storage = storage;
    writer->batch_end = &writer->batch;
    pthread_mutex_init(&writer->lock, NULL);
    pthread_cond_init(&writer->changed, NULL);
    *out = writer;
    return 0;
}

/* Waits until *counter is below `limit`, and reports the writer's first failure. */
static int wait_below(struct blob_writer *writer, const unsigned *counter, unsigned limit,
                      struct error *err)
{
    bool failed;

    pthread_mutex_lock(&writer->lock);
    while (*counter >= limit)
        pthread_cond_wait(&writer->changed, &writer->lock);
    failed = writer->failure.kind != ERROR_NONE;
    if (failed)
        *err = writer->failure;
    pthread_mutex_unlock(&writer->lock);
    return failed ? -1 : 0;
}

void blob_writer_close(struct blob_writer *writer)
{
    struct error ignored;

    if (!writer)
        return;
    while (writer->buffers) {
        struct blob_buffer *buffer = writer->buffers;

        writer->buffers = buffer->next;
        blob_buffer_free(buffer);
    }
    (void)wait_below(writer, &writer->unfinished, 1, &ignored);
    arena_release(&writer->batch_memory);
    pthread_cond_destroy(&writer->changed);
    pthread_mutex_destroy(&writer->lock);
    free(writer->entries);
    free(writer);
}

/* Remembers the failure, so that no later flush can pass over a blob that was lost. */
static int fail(struct blob_writer *writer, const struct error *err)
{
    if (err->kind == ERROR_NO_SPACE)
        writer->storage->ran_out = true;
    pthread_mutex_lock(&writer->lock);
    if (writer->failure.kind == ERROR_NONE)
        writer->failure = *err;
    pthread_mutex_unlock(&writer->lock);
    return -1;
}

int blob_writer_append(struct blob_writer *writer, struct blob_buffer **buffer, const void *data,
                       size_t size, struct error *err)
{
    if (!*buffer) {
        *buffer = blob_buffer_new(pipeline_supply(writer->storage->pipeline), err);
        if (!*buffer)
            return fail(writer, err);
        (*buffer)->next = writer->buffers;
        writer->buffers = *buffer;
    }
    return blob_buffer_append(*buffer, data, size, err) < 0 ? fail(writer, err) : 0;
}

static int store_batch(struct blob_writer *writer, struct error *err)
{
    struct storage *storage = writer->storage;
    bool storing = writer->client.file != 0;

    if (!writer->batch)
        return 0;
    if (storing && (data_dir_require_room(storage->folder, writer->batch_bytes, err) < 0 ||
                    index_blobs_offer(storage->index, writer->batch, storage->max_bytes, err) < 0))
        return -1;
    for (const struct blob_offer *offer = writer->batch; offer; offer = offer->next) {
        if (storing && pipeline_account(storage, offer, err) < 0)
            return -1;
        pthread_mutex_lock(&writer->lock);
        writer->entries[((const struct small_blob *)offer)->number] =
            (struct submitted_blob){offer->digest, true};
        pthread_mutex_unlock(&writer->lock);
    }
    writer->batch = NULL;
    writer->batch_end = &writer->batch;
    writer->batch_bytes = writer->batch_count = 0;
    arena_reset(&writer->batch_memory);
    return 0;
}

static int add_to_batch(struct blob_writer *writer, struct bytes bytes, size_t number,
                        struct error *err)
{
    struct small_blob *blob = arena_alloc(&writer->batch_memory, 1, sizeof *blob, err);
    const uint8_t *data =
        blob ? arena_copy(&writer->batch_memory, bytes.data, bytes.size, err) : NULL;

    if (!data)
        return -1;
    blob->number = number;
    blob->offer = (struct blob_offer){.file = writer->client.file,
                                      .digest = digest_of(data, bytes.size),
                                      .size = bytes.size,
                                      .checksum = checksum_of(data, bytes.size),
                                      .data = data};
    *writer->batch_end = &blob->offer;
    writer->batch_end = &blob->offer.next;
    writer->batch_bytes += bytes.size;
    writer->batch_count++;
    if (writer->batch_bytes < BATCH_BYTES && writer->batch_count < BATCH_COUNT)
        return 0;
    return store_batch(writer, err);
}

static void count_task(struct blob_writer *writer, int change)
{
    pthread_mutex_lock(&writer->lock);
    writer->holding += (unsigned)change;
    writer->unfinished += (unsigned)change;
    pthread_mutex_unlock(&writer->lock);
}

/* On success *buffer is the pipeline's, and NULL. */
static int start_task(struct blob_writer *writer, struct blob_buffer **buffer, size_t number,
                      struct error *err)
{
    struct pipeline *pipeline = writer->storage->pipeline;

    count_task(writer, 1);
    if (pipeline_submit(pipeline, &writer->client, number, *buffer, err) < 0) {
        count_task(writer, -1);
        return -1;
    }
    *buffer = NULL;
    return wait_below(writer, &writer->holding, pipeline_depth(pipeline), err);
}

static int add_entry(struct blob_writer *writer, size_t *number, struct error *err)
{
    int rc;

    pthread_mutex_lock(&writer->lock);
    rc = mem_reserve(&writer->entries, &writer->capacity, writer->count + 1,
                     sizeof *writer->entries, err);
    if (rc == 0) {
        *number = writer->count++;
        writer->entries[*number] = (struct submitted_blob){0};
    }
    pthread_mutex_unlock(&writer->lock);
    return rc;
}

int blob_writer_submit(struct blob_writer *writer, struct blob_buffer **buffer, size_t *number,
                       struct error *err)
{
    struct blob_buffer *taken = *buffer, **link = &writer->buffers;
    size_t given = 0;
    int rc = -1;

    assert(taken && taken->size > 0);
    while (*link != taken)
        link = &(*link)->next;
    *link = taken->next;
    *buffer = NULL;
    if (add_entry(writer, &given, err) == 0 && blob_buffer_finish(taken, err) == 0)
        rc = taken->size < BLOB_INLINE_SIZE ? add_to_batch(writer, taken->bytes, given, err)
                                            : start_task(writer, &taken, given, err);
    blob_buffer_free(taken);
    if (rc < 0)
        return fail(writer, err);
    if (number)
        *number = given;
    return 0;
}

int blob_writer_put(struct blob_writer *writer, const void *data, size_t size, size_t *number,
                    struct error *err)
{
    struct blob_buffer *buffer = NULL;

    if (blob_writer_append(writer, &buffer, data, size, err) < 0)
        return -1;
    return blob_writer_submit(writer, &buffer, number, err);
}

int blob_writer_flush(struct blob_writer *writer, struct error *err)
{
    if (store_batch(writer, err) < 0 || wait_below(writer, &writer->unfinished, 1, err) < 0)
        return fail(writer, err);
    return 0;
}

struct digest blob_writer_digest(struct blob_writer *writer, size_t number)
{
    struct digest digest;

    pthread_mutex_lock(&writer->lock);
    assert(number < writer->count && writer->entries[number].stored);
    digest = writer->entries[number].digest;
    pthread_mutex_unlock(&writer->lock);
    return digest;
}
