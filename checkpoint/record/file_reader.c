#include "checkpoint/record/file_reader.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/mem.h"
#include "checkpoint/record/record_rules.h"
#include "formats/mindspore/cipher.h"
#include "storage/blobs/reader.h"

enum { PLAINTEXT_WINDOW = 64 << 10 };

struct file_plaintext {
    struct cipher *cipher;
    uint32_t mode;           /* Of `cipher`. */
    struct digest key_check; /* Of the reader's key, once there is a cipher. */
    uint8_t bytes[PLAINTEXT_WINDOW + CIPHER_WINDOW_SLACK];
};

/* A copy in progress; blob_guard passes it to the loop. */
struct range_copy {
    struct file_reader *reader;
    const struct file_map *map;
    const struct file_record *record; /* Only when copying the original file. */
    uint64_t position;
    uint8_t *out;
    size_t size;
};

void file_reader_init(struct file_reader *reader, struct store *store, struct bytes key)
{
    *reader = (struct file_reader){.store = store, .key = key};
}

void file_reader_release(struct file_reader *reader)
{
    blob_close(reader->blob);
    reader->blob = NULL;
    if (!reader->plaintext)
        return;
    cipher_free(reader->plaintext->cipher);
    cipher_wipe(reader->plaintext, sizeof *reader->plaintext);
    mem_free(reader->plaintext);
    reader->plaintext = NULL;
}

static bool holds_blob(const struct file_reader *reader, const struct file_blob *blob)
{
    return reader->blob && memcmp(&reader->blob_digest, &blob->digest, DIGEST_SIZE) == 0;
}

static int hold_blob(struct file_reader *reader, const struct file_blob *blob, struct error *err)
{
    if (!holds_blob(reader, blob)) {
        blob_close(reader->blob);
        reader->blob = NULL;
        if (blob_open(reader->store->storage, &blob->digest, &reader->blob, err) < 0)
            return -1;
        reader->blob_digest = blob->digest;
        reader->blob_bytes = blob_bytes(reader->blob);
    }
    if (reader->blob_bytes.size != blob->size)
        return error_set(err, ERROR_DAMAGED,
                         "a stored blob has %zu bytes where its file expects %" PRIu32
                         "; upload the file again",
                         reader->blob_bytes.size, blob->size);
    return 0;
}

/* Up to `size` bytes as they are stored at an address. */
static int stored_window(struct file_reader *reader, const struct file_map *map, uint64_t address,
                         uint64_t size, struct bytes *out, struct error *err)
{
    uint64_t place = address / FILE_BLOB_SIZE, offset = address % FILE_BLOB_SIZE;
    const struct file_blob *blob;

    if (place >= map->blob_count || offset >= map->blobs[place].size)
        return error_set(err, ERROR_DAMAGED, "a file record points past its blobs");
    blob = &map->blobs[place];
    if (!blob->held && hold_blob(reader, blob, err) < 0)
        return -1;
    out->data = (blob->held ? blob->held : reader->blob_bytes.data) + offset;
    out->size = min_u64(size, blob->size - offset);
    return 0;
}

static void copy_take(struct range_copy *copy, struct bytes window)
{
    memcpy(copy->out, window.data, window.size);
    copy->out += window.size;
    copy->position += window.size;
    copy->size -= window.size;
}

static int copy_stored(void *context, struct error *err)
{
    struct range_copy *copy = context;
    struct bytes window;

    while (copy->size > 0) {
        if (stored_window(copy->reader, copy->map, copy->position, copy->size, &window, err) < 0)
            return -1;
        copy_take(copy, window);
    }
    return 0;
}

/* Windows are decrypted without authentication, so the key is checked first. */
static int prepare_cipher(struct file_reader *reader, const struct file_map *map, struct error *err)
{
    struct file_plaintext *plain = reader->plaintext;
    const struct file_encryption *encryption = map->encryption;

    if (plain && plain->cipher && plain->mode == encryption->cipher &&
        digest_equal(&plain->key_check, &encryption->key_check))
        return 0;
    if (file_map_check_key(map, reader->key, err) < 0)
        return -1;
    if (!plain && !(plain = reader->plaintext = mem_alloc(1, sizeof *plain, err)))
        return -1;
    cipher_free(plain->cipher);
    plain->cipher = NULL;
    plain->mode = encryption->cipher;
    plain->key_check = encryption->key_check;
    return cipher_new(encryption->cipher, reader->key, &plain->cipher, err);
}

static int decrypted_window(struct file_reader *reader, const struct file_map *map,
                            uint64_t location, uint64_t size, struct bytes *out, struct error *err)
{
    const struct file_encryption *encryption = map->encryption;
    struct frame_place place = record_frame_place(encryption, location);
    size_t length = min_u64(min_u64(size, place.size), PLAINTEXT_WINDOW);
    struct cipher_window window = cipher_window_for(encryption->cipher, place.offset, length);
    struct range_copy copy = {.reader = reader,
                              .map = map,
                              .position = encryption->frames[place.frame].target + window.offset,
                              .size = window.size};

    if (prepare_cipher(reader, map, err) < 0)
        return -1;
    copy.out = reader->plaintext->bytes;
    if (blob_guard(copy_stored, &copy, err) < 0 ||
        cipher_decrypt_window(reader->plaintext->cipher,
                              encryption->ivs + place.frame * FILE_IV_SIZE, window,
                              reader->plaintext->bytes, err) < 0)
        return -1;
    *out = (struct bytes){reader->plaintext->bytes + window.skip, length};
    return 0;
}

int file_reader_window(struct file_reader *reader, const struct file_map *map, uint64_t location,
                       uint64_t size, struct bytes *out, struct error *err)
{
    assert(size > 0);
    if (map->encryption)
        return decrypted_window(reader, map, location, size, out, err);
    return stored_window(reader, map, location, size, out, err);
}

static void prefetch(struct file_reader *reader, const struct file_map *map, size_t first,
                     size_t end)
{
    for (size_t i = first; i < end && i < map->blob_count; i++) {
        if (map->blobs[i].held || digest_equal(&reader->hinted, &map->blobs[i].digest))
            continue;
        reader->hinted = map->blobs[i].digest;
        blob_prefetch(reader->store->storage, &reader->hinted);
    }
}

void file_reader_hint(struct file_reader *reader, const struct file_map *map, uint64_t location,
                      uint64_t size)
{
    size_t first, end;

    file_map_blob_range(map, location, size, &first, &end);
    prefetch(reader, map, first, end);
}

static int copy_original(void *context, struct error *err)
{
    struct range_copy *copy = context;
    const struct file_record *record = copy->record;
    const struct file_span *span =
        file_span_find(record->spans, record->span_count, copy->position);
    struct bytes window;

    while (copy->size > 0) {
        uint64_t done = copy->position - span->start, address = span->target + done;
        size_t next = address / FILE_BLOB_SIZE + 1;

        /* Blobs are listed in file order, so those that follow are wanted next. */
        if (address % FILE_BLOB_SIZE == 0)
            prefetch(copy->reader, copy->map, next, next + BLOB_READ_AHEAD);
        if (stored_window(copy->reader, copy->map, address, min_u64(copy->size, span->size - done),
                          &window, err) < 0)
            return -1;
        copy_take(copy, window);
        if (copy->position == span->start + span->size)
            span++;
    }
    return 0;
}

int file_reader_original(struct file_reader *reader, const struct file_record *record,
                         uint64_t offset, void *out, size_t size, struct error *err)
{
    struct range_copy copy = {reader, &record->map, record, offset, out, size};

    assert(offset <= record->bytes && size <= record->bytes - offset);
    return blob_guard(copy_original, &copy, err);
}

static int append_original(struct store *store, const struct file_record *record, uint64_t offset,
                           size_t size, struct buffer *out, struct error *err)
{
    struct file_reader reader;
    int rc;

    if (buffer_reserve(out, size, err) < 0)
        return -1;
    file_reader_init(&reader, store, (struct bytes){0});
    rc = file_reader_original(&reader, record, offset, out->data + out->size, size, err);
    file_reader_release(&reader);
    if (rc == 0)
        out->size += size;
    out->data[out->size] = '\0';
    return rc;
}

int file_read_pickle(struct store *store, const struct file_record *record, struct buffer *out,
                     struct error *err)
{
    assert(record->kind == FILE_KIND_TORCH);
    return append_original(store, record, record->pickle_offset, record->pickle_size, out, err);
}

int file_read_whole(struct store *store, int64_t file, size_t limit, struct buffer *out,
                    struct error *err)
{
    struct file_record *record;
    int rc;

    if (file_record_load(store->index, file, &record, err) < 0)
        return -1;
    if (record->bytes > limit)
        rc = error_set(err, ERROR_TOO_LARGE, "it has %" PRIu64 " bytes, and at most %zu are read",
                       record->bytes, limit);
    else
        rc = append_original(store, record, 0, record->bytes, out, err);
    file_record_free(record);
    return rc;
}
