/* Cuts an encrypted file into frames, which needs no key. For this folder only. */
#ifndef FORMATS_MINDSPORE_FRAME_SCANNER_H
#define FORMATS_MINDSPORE_FRAME_SCANNER_H

#include "formats/mindspore/cipher.h"

enum { FRAME_HEADER_MAX = 48 };

enum frame_token_kind {
    FRAME_TOKEN_NONE, /* The input is used up. */
    FRAME_TOKEN_BEGIN,
    FRAME_TOKEN_CIPHERTEXT, /* Never empty. */
    FRAME_TOKEN_END,
};

struct frame_token {
    enum frame_token_kind kind;
    struct bytes bytes; /* A part of the input. */
};

/* A zeroed scanner is ready and owns no memory. */
struct frame_scanner {
    /* For the caller, from FRAME_TOKEN_BEGIN to FRAME_TOKEN_END. */
    enum cipher_mode mode;
    bool is_old;     /* MindSpore 1.3 to 1.6: no tag, and the magic does not tell GCM from CBC. */
    uint64_t number; /* Counting from 1. */
    uint64_t offset, size; /* Of the ciphertext. */
    uint8_t iv[CIPHER_IV_SIZE], tag[CIPHER_TAG_SIZE];
    /* Once finished: the file ended with the CRC trailer that MindSpore adds in the clear. */
    bool has_trailer;

    uint64_t left; /* Of the ciphertext. */
    bool in_frame;
    uint8_t header[FRAME_HEADER_MAX];
    size_t header_filled;
};

/* Takes bytes from `input` up to the end of the next token. */
int frame_scanner_next(struct frame_scanner *scanner, struct bytes *input, struct frame_token *out,
                       struct error *err);
/* Fails unless the input ended with a frame or with that trailer. */
int frame_scanner_finish(struct frame_scanner *scanner, struct error *err);

#endif
