/* Storing the blobs of one file while it arrives.
 *
 * The request's thread appends bytes to a buffer and submits it. Other threads hash it, match it
 * with a stored blob or write it, and reference it from the file's row. A match is checked against
 * the stored bytes, and a damaged blob is replaced, which heals every version that shares it.
 *
 * Buffers take their memory from the budget. When stalled uploads hold all of it, they go to
 * scratch files instead, so no upload waits on another's client.
 *
 * One thread uses a writer at a time. After a failure, only closing is left. */
#ifndef STORAGE_BLOBS_WRITER_H
#define STORAGE_BLOBS_WRITER_H

#include <stddef.h>
#include <stdint.h>

#include "base/digest.h"
#include "storage/storage.h"

enum {
    BLOB_SIZE = 4 << 20,        /* No blob is larger. */
    BLOB_INLINE_SIZE = 64 << 10 /* Smaller ones live in the index. */
};

struct blob_writer;
/* A blob being filled. NULL is an empty one; a writer may have several at once. */
struct blob_buffer;

/* `file` is the seq of a `files` row that is arriving. Once it is in another state, or its version
 * is deleted, writing fails with ERROR_CONFLICT, "upload_ended". Writing keeps `updated_at` of both
 * rows fresh. With a `file` of 0, blobs are hashed and not stored.
 * blob_writer_close accepts NULL, waits for what is in flight, and ends the writer's buffers. What
 * was referenced stays so until the row is dropped. */
int blob_writer_open(struct storage *storage, int64_t file, struct blob_writer **out,
                     struct error *err);
void blob_writer_close(struct blob_writer *writer);

/* Copies the bytes to the end of *buffer, which it creates if NULL; BLOB_SIZE in all at most. */
int blob_writer_append(struct blob_writer *writer, struct blob_buffer **buffer, const void *data,
                       size_t size, struct error *err);
size_t blob_buffer_size(const struct blob_buffer *buffer);

/* Hands over a buffer that is not empty, and sets *buffer to NULL. Blobs are numbered from 0 in the
 * order of submission; `number` may be NULL. Waits only while the disk is behind. A failure of an
 * earlier blob, such as ERROR_NO_SPACE, is reported here or by the flush. */
int blob_writer_submit(struct blob_writer *writer, struct blob_buffer **buffer, size_t *number,
                       struct error *err);
/* Append and submit in one. */
int blob_writer_put(struct blob_writer *writer, const void *data, size_t size, size_t *number,
                    struct error *err);

/* Waits until every submitted blob is stored, referenced and readable; open buffers stay as they
 * are. The bytes are then durable, and the references become so with the caller's next DB_WRITE
 * that changes a row. It drains the pipeline, so call it rarely: every 64 MiB or more. */
int blob_writer_flush(struct blob_writer *writer, struct error *err);
/* The SHA-256 of a blob that was submitted before the last flush. */
struct digest blob_writer_digest(struct blob_writer *writer, size_t number);

#endif
