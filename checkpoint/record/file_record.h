/* The record of one uploaded file: its pieces, and how its bytes come back together.
 * A decoded record was checked: every location and span lies inside its blobs. It never changes,
 * so threads may share it. proto/file_record.proto is the stored form. */
#ifndef CHECKPOINT_RECORD_FILE_RECORD_H
#define CHECKPOINT_RECORD_FILE_RECORD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/tensor.h"
#include "checkpoint/record/file_map.h"

struct index;

/* The values are stored. Only .ckpt, safetensors and PyTorch files have pieces. */
enum file_kind {
    FILE_KIND_OTHER,
    FILE_KIND_CKPT, /* Encrypted if map.encryption is set. */
    FILE_KIND_SAFETENSORS,
    FILE_KIND_STRATEGY,   /* MindSpore's, named like weights. Named *.json it is FILE_KIND_OTHER. */
    FILE_KIND_GROUP,      /* MindSpore's group-info file. */
    FILE_KIND_UNVERIFIED, /* Encrypted, and uploaded without its key. */
    FILE_KIND_TORCH,      /* What torch.save writes, as a zip or in the legacy format. */
    /* Several such zips, end to end. One that holds a bare tensor gives a piece, whose name is the
     * zip's offset in the file, in decimal. The others give none. A .distcp file with just one zip
     * is FILE_KIND_TORCH, and its bare tensor is named "tensor". */
    FILE_KIND_DISTCP,
    FILE_KIND_COUNT,
};

/* A string that is longer is not copied into the record. */
enum { PIECE_VALUE_MAX = 64 << 10 };

struct piece {
    struct tensor tensor; /* Its `bytes` is the dense size, whatever the strides are. */
    uint64_t location;    /* Of the first element; see file_map.h. */
    /* In elements, one for each dimension: element i is sum(i[k] * strides[k]) elements after the
     * first. They may be permuted, 0, gapped or overlapping. NULL if the piece is dense and
     * row-major, as one with fewer than two elements always is. */
    const uint64_t *strides;
    /* It has strides, or is only a part of a PyTorch storage. Its location need not begin a blob,
     * and other pieces may share its bytes. Its digest is derived from the storage's digest and
     * its own offset, shape and strides, so equal digests still mean equal bytes, but unequal ones
     * prove nothing. */
    bool is_view;
    /* Equal for equal bytes in any format. In an encrypted file it is keyed, so it compares only
     * with pieces under the same key: those of files with the same key_check. */
    struct digest digest;
    /* A copy of the tensor.bytes bytes of a string or a tensor of one element. NULL for other
     * tensors, past PIECE_VALUE_MAX, and in an encrypted file. */
    const uint8_t *value;
};

struct file_pair {
    const char *key, *value; /* A NUL follows each, but JSON strings may also hold one. */
    size_t key_size, value_size;
};

struct file_record {
    enum file_kind kind;
    uint64_t bytes; /* Of the file; for an unfinished upload, of its durable start. */
    struct file_map map;
    bool has_head_crcs; /* Whether its blobs' head_crc is known. */
    size_t piece_count;
    const struct piece *pieces; /* In file order. No two have one name. */
    size_t metadata_count;
    const struct file_pair *metadata; /* A safetensors file's __metadata__. */
    size_t warning_count;
    const struct file_pair *warnings;    /* Code and detail; the detail names the file. */
    uint64_t pickle_offset, pickle_size; /* In a FILE_KIND_TORCH file: the saved object's. */
    size_t span_count;
    const struct file_span *spans; /* From offsets in the file to addresses in its blobs. */
    struct arena arena;            /* Owns all of the above. */
};

/* As the manifest and `files.format` spell it: "other", "ckpt", "safetensors", "strategy",
 * "group", "encrypted", "torch" and "distcp". */
const char *file_kind_name(enum file_kind kind);
/* FILE_KIND_OTHER for a name that is not known. */
enum file_kind file_kind_from_name(const char *name);
bool file_kind_holds_weights(enum file_kind kind);
bool file_kind_is_pytorch(enum file_kind kind);

/* How many bytes lie from the piece's first byte to the end of its last element. */
uint64_t piece_reach(const struct piece *piece);

/* The caller ends *out with file_record_free, which accepts NULL. A record that breaks a rule is
 * ERROR_DAMAGED. */
int file_record_decode(struct bytes encoded, struct file_record **out, struct error *err);
/* Decodes the record of a `files` row; ERROR_NOT_FOUND if it has none. */
int file_record_load(struct index *index, int64_t file, struct file_record **out,
                     struct error *err);
void file_record_free(struct file_record *record);

/* Appends the stored form. */
int file_record_encode(const struct file_record *record, struct buffer *out, struct error *err);

/* The value of a metadata key, or NULL. */
const char *file_record_metadata(const struct file_record *record, const char *key);
/* Whether the file was cut into blobs with no regard to what it holds. */
bool file_record_is_verbatim(const struct file_record *record);
/* Equal for files of equal bytes, with or without their key, unless just one of them is stored
 * verbatim. It is not their SHA-256. */
struct digest file_record_digest(const struct file_record *record);

#endif
