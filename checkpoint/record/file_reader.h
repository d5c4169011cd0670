/* Reads stored files and their pieces. The caller holds a lease on their version.
 *
 * A reader is bound to no file and is cheap: it holds at most one mapped blob and, once it has met
 * an encrypted file, 64 KiB of plaintext. Reading on in the blob that it holds takes no lock, so
 * whoever alternates between sources keeps a reader for each. One thread uses it at a time. */
#ifndef CHECKPOINT_RECORD_FILE_READER_H
#define CHECKPOINT_RECORD_FILE_READER_H

#include <stddef.h>
#include <stdint.h>

#include "checkpoint/record/file_record.h"
#include "checkpoint/store.h"

/* The fields are the module's own. */
struct file_reader {
    struct store *store;
    struct bytes key;
    struct blob *blob;
    struct digest blob_digest;
    struct bytes blob_bytes;
    struct digest hinted; /* The last blob that it asked for ahead. Small pieces share one. */
    struct file_plaintext *plaintext;
};

/* `key` opens encrypted files. It may be empty, and is borrowed until the release. */
void file_reader_init(struct file_reader *reader, struct store *store, struct bytes key);
/* Lets go of the blob and wipes the plaintext. The reader may be used again. Accepts a zeroed
 * reader. */
void file_reader_release(struct file_reader *reader);

/* Points *out at between 1 and `size` bytes from `location`, a piece's location plus an offset
 * into it. `size` is above 0 and stays inside the piece. The window lasts until the next call on
 * this reader. It may be mapped memory, to be touched only inside blob_guard.
 * Fails as file_map_check_key does, or with ERROR_DAMAGED. */
int file_reader_window(struct file_reader *reader, const struct file_map *map, uint64_t location,
                       uint64_t size, struct bytes *out, struct error *err);
/* Says that these bytes will be read soon. It does not wait for them and cannot fail. */
void file_reader_hint(struct file_reader *reader, const struct file_map *map, uint64_t location,
                      uint64_t size);

/* Copies bytes [offset, offset + size) of the file as it was uploaded, under its own guard. It
 * needs no key, and reads ahead by itself. */
int file_reader_original(struct file_reader *reader, const struct file_record *record,
                         uint64_t offset, void *out, size_t size, struct error *err);

/* Appends the pickle of the object that a FILE_KIND_TORCH file saves, also in a dry run. */
int file_read_pickle(struct store *store, const struct file_record *record, struct buffer *out,
                     struct error *err);
/* Appends the whole file of a `files` row. Past `limit` bytes it is ERROR_TOO_LARGE. */
int file_read_whole(struct store *store, int64_t file, size_t limit, struct buffer *out,
                    struct error *err);

#endif
