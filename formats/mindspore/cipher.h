/* MindSpore's encryption: a file is a run of frames, each encrypted on its own with a raw key.
 * This module reads any part of a known frame and writes new frames. parser.h finds the frames. */
#ifndef FORMATS_MINDSPORE_CIPHER_H
#define FORMATS_MINDSPORE_CIPHER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/digest.h"

/* The values are stored. */
enum cipher_mode { CIPHER_NONE, CIPHER_AES_GCM, CIPHER_AES_CBC, CIPHER_SM4_CBC, CIPHER_COUNT };

enum {
    CIPHER_BLOCK_SIZE = 16,
    CIPHER_IV_SIZE = 16,
    CIPHER_TAG_SIZE = 16,
    CIPHER_MAGIC_SIZE = 4,
    CIPHER_KEY_MAX = 32,
    CIPHER_FRAME_MAX = 64 << 20, /* The most plaintext that MindSpore reads from one frame. */
    CIPHER_WINDOW_SLACK = 3 * CIPHER_BLOCK_SIZE, /* The most that a window adds to its range. */
};

struct cipher_frame {
    uint64_t offset;       /* Of the ciphertext, in the file. */
    uint64_t plain_offset; /* In the file's plaintext. */
    uint64_t plain_size;   /* A CBC frame of padding alone has 0. */
    uint8_t iv[CIPHER_IV_SIZE];
};

/* "AES-GCM", "AES-CBC" or "SM4-CBC". */
const char *cipher_mode_name(enum cipher_mode mode);
/* In any letter case; CIPHER_NONE if there is none such. */
enum cipher_mode cipher_mode_from_name(const char *name);
/* The mode of the frame that starts with these bytes, or CIPHER_NONE. */
enum cipher_mode cipher_mode_from_magic(const uint8_t magic[CIPHER_MAGIC_SIZE]);
/* AES takes keys of 16, 24 or 32 bytes, SM4 of 16. */
bool cipher_key_fits(enum cipher_mode mode, size_t key_size);

/* A value that tells later whether a key is this one, and from which the key cannot be had. */
int cipher_key_check(struct bytes key, struct digest *out, struct error *err);
/* Hides the SHA-256 of plaintext, which would give small values away. Equal digests under one key
 * stay equal, whatever the mode. `out` may be `plain`. */
int cipher_keyed_digest(struct bytes key, const struct digest *plain, struct digest *out,
                        struct error *err);
/* Zeroes a key or plaintext in a way that the compiler keeps. */
void cipher_wipe(void *data, size_t size);

/* A mode and a key, for one thread at a time. */
struct cipher;

/* The key is copied; one that does not fit the mode is ERROR_BAD_REQUEST. The caller ends *out with
 * cipher_free, which accepts NULL. */
int cipher_new(enum cipher_mode mode, struct bytes key, struct cipher **out, struct error *err);
void cipher_free(struct cipher *cipher);

/* Decrypts one frame from start to end. `tag` is read in GCM only. */
int cipher_open_begin(struct cipher *cipher, const uint8_t iv[CIPHER_IV_SIZE],
                      const uint8_t tag[CIPHER_TAG_SIZE], struct error *err);
/* `out` has room for the input and one block more. */
int cipher_open_add(struct cipher *cipher, struct bytes input, uint8_t *out, size_t *out_size,
                    struct error *err);
/* Gives the last bytes, and says whether the GCM tag or the CBC padding was right. */
bool cipher_open_end(struct cipher *cipher, uint8_t out[CIPHER_BLOCK_SIZE], size_t *out_size);

/* The ciphertext that a range of one frame's plaintext needs. */
struct cipher_window {
    uint64_t offset; /* From the frame's first byte of ciphertext. */
    size_t size;
    size_t skip; /* Where the range starts once the window is decrypted. */
};

/* `offset` counts from the frame's first byte of plaintext, and the range lies inside the frame. */
struct cipher_window cipher_window_for(enum cipher_mode mode, uint64_t offset, size_t size);
/* Decrypts the window's bytes in place. Nothing is authenticated here: that was done when the frame
 * was parsed, and the caller vouches that neither the bytes nor the key have changed. */
int cipher_decrypt_window(struct cipher *cipher, const uint8_t iv[CIPHER_IV_SIZE],
                          struct cipher_window window, uint8_t *bytes, struct error *err);

/* The bytes of a frame before its ciphertext. */
size_t cipher_header_size(enum cipher_mode mode);
/* The size of one frame, and of a file cut into frames of `frame_plain_size` with the rest last. */
size_t cipher_frame_size(enum cipher_mode mode, size_t plain_size);
uint64_t cipher_file_size(enum cipher_mode mode, uint64_t plain_size, size_t frame_plain_size);
/* Makes one frame in place, with a fresh IV. `frame` has room for cipher_frame_size bytes and holds
 * the plaintext, 1 to CIPHER_FRAME_MAX bytes, after the first cipher_header_size of them. */
int cipher_encrypt_frame(struct cipher *cipher, uint8_t *frame, size_t plain_size,
                         struct error *err);

#endif
