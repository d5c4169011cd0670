/* Where a stored file's bytes lie: all that reading its pieces needs, and no names.
 *
 * A piece is found by its file's map and one 64-bit *location*. Byte n of the piece is at
 * location + n, whether the piece fills blobs of its own, shares one with others or is encrypted.
 * So a model keeps one map per file and eight bytes per piece. */
#ifndef CHECKPOINT_RECORD_FILE_MAP_H
#define CHECKPOINT_RECORD_FILE_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/digest.h"

/* These are part of the stored format. */
enum {
    FILE_BLOB_SIZE = 4 << 20,   /* A piece is cut into blobs of this size from its first byte. */
    FILE_SMALL_BELOW = 4 << 10, /* Smaller pieces share blobs. */
    FILE_HEAD_SIZE = 4 << 10,   /* How much of a blob its head_crc covers. */
    FILE_IV_SIZE = 16,
};

struct file_blob {
    struct digest digest;
    uint32_t size;
    uint32_t head_crc;   /* Lets a client rule the blob out without hashing all of its own bytes. */
    const uint8_t *held; /* The bytes, if an unfinished upload had not stored them yet. */
};

/* Bytes [start, start + size) of one sequence are at `target` in another. A list of spans starts
 * at 0 and has no gap and no empty entry. */
struct file_span {
    uint64_t start, size, target;
};

/* How the pieces of an encrypted file are found. */
struct file_encryption {
    uint32_t cipher; /* An enum cipher_mode. */
    struct digest key_check;
    size_t extent_count;
    const struct file_span *extents; /* From locations to offsets in the plaintext. */
    size_t frame_count;
    const struct file_span *frames; /* From the plaintext to offsets in the file. */
    const uint8_t *ivs;             /* FILE_IV_SIZE bytes for each frame. */
};

struct file_map {
    size_t blob_count;
    const struct file_blob *blobs;
    const struct file_encryption
        *encryption; /* NULL unless the file is encrypted and its key was seen. */
};

/* A copy in `arena` that outlives the record it came from. */
int file_map_copy(const struct file_map *map, struct arena *arena, struct file_map *out,
                  struct error *err);

/* Succeeds if the file is not encrypted or `key` opens it. Otherwise it is ERROR_FORBIDDEN, with
 * the code "key_required" for an empty key and "wrong_key" for another. It reads nothing. */
int file_map_check_key(const struct file_map *map, struct bytes key, struct error *err);

/* The blobs [*first, *end) that hold `size` bytes from `location`. */
void file_map_blob_range(const struct file_map *map, uint64_t location, uint64_t size,
                         size_t *first, size_t *end);

/* The span that holds `position`, or NULL. */
const struct file_span *file_span_find(const struct file_span *spans, size_t count,
                                       uint64_t position);

#endif
