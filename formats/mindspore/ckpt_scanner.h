/* Cuts a .ckpt stream into framing and tensor content. It knows the protobuf schema, and nothing of
 * what the records mean. For this folder only.
 *
 * protobuf-c needs a whole message in memory, and one record may hold gigabytes. The price of
 * streaming is that a tensor's name, dims and type must precede its content, as they do from every
 * protobuf library. Unknown fields inside a record pass as framing. */
#ifndef FORMATS_MINDSPORE_CKPT_SCANNER_H
#define FORMATS_MINDSPORE_CKPT_SCANNER_H

#include <stdbool.h>

#include "base/buffer.h"
#include "base/limits.h"
#include "formats/mindspore/protobuf.h"

enum { CKPT_TYPE_MAX = 64, CKPT_FRAMING_MAX = 4 * LIMIT_TENSOR_NAME };

/* What is known when a tensor's content starts. */
struct ckpt_head {
    char tag[LIMIT_TENSOR_NAME + 1];
    char type[CKPT_TYPE_MAX + 1];
    size_t type_size;
    uint64_t dims[LIMIT_DIMS];
    uint32_t ndim;
    uint64_t content_size;
    bool is_map;
    unsigned position; /* Among the record's tensors; only a map has several. */
};

enum ckpt_token_kind {
    CKPT_TOKEN_NONE,    /* The input is used up. */
    CKPT_TOKEN_HEAD,    /* Framing that leads up to content; see scanner->head. */
    CKPT_TOKEN_CONTENT, /* Never empty. */
    CKPT_TOKEN_END,     /* Framing that ends a record; nearly always empty. */
    CKPT_TOKEN_TRAILER,
};

struct ckpt_token {
    enum ckpt_token_kind kind;
    struct bytes bytes; /* Valid until the next call. */
};

enum ckpt_level { CKPT_IN_FILE, CKPT_IN_RECORD, CKPT_IN_MAP, CKPT_IN_TENSOR, CKPT_IN_DIMS };

enum ckpt_state {
    CKPT_AT_KEY,
    CKPT_AT_NUMBER,
    CKPT_AT_LENGTH,
    CKPT_AT_FIELD,
    CKPT_AT_CONTENT,
    CKPT_AT_TRAILER,
    CKPT_AT_EXCESS,
};

/* A zeroed scanner is ready and owns no memory. Only `head` is for the caller. */
struct ckpt_scanner {
    struct ckpt_head head;
    enum ckpt_state state;
    enum ckpt_level level;
    uint64_t ends[CKPT_IN_DIMS + 1]; /* Of the open messages, by level. */
    uint64_t offset;                 /* Bytes taken. */
    uint64_t sound_size;             /* Where the last whole record or the trailer ended. */
    uint64_t key, field_size, left;  /* Of the current field. */
    struct varint varint;
    unsigned tensor_count; /* Whose content began, in this record. */
    bool has_tag, has_body, has_type, has_content, has_trailer;
    uint8_t framing[CKPT_FRAMING_MAX];
    size_t framing_size;
};

/* Takes bytes from `input` up to the end of the next token. */
int ckpt_scanner_next(struct ckpt_scanner *scanner, struct bytes *input, struct ckpt_token *out,
                      struct error *err);
/* Fails unless the input ended with a record or with the trailer. */
int ckpt_scanner_finish(const struct ckpt_scanner *scanner, struct error *err);

#endif
