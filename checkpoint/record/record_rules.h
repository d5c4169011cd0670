/* What those who build, encode, decode and read file records must agree on. */
#ifndef CHECKPOINT_RECORD_RECORD_RULES_H
#define CHECKPOINT_RECORD_RECORD_RULES_H

#include "checkpoint/record/file_record.h"

enum { RECORD_REVISION = 1, RECORD_CHECKSUM_SIZE = 8 };

/* Whether the piece is exactly some blobs, one after another. Its digest then follows from theirs
 * and is not stored. */
bool record_piece_owns_blobs(const struct file_map *map, const struct piece *piece);
/* The digest of such a piece: its one blob's, or the SHA-256 of its blobs' digests. */
struct digest record_piece_digest(const struct file_map *map, const struct piece *piece);

/* Where a byte of an encrypted file's piece lies. */
struct frame_place {
    size_t frame;
    uint64_t offset; /* In that frame's plaintext. */
    uint64_t size;   /* How many bytes from there on have consecutive locations. */
};

struct frame_place record_frame_place(const struct file_encryption *encryption, uint64_t location);

#endif
