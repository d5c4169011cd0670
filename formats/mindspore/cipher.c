#include "formats/mindspore/cipher.h"

#include <assert.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/checked.h"
#include "base/endian.h"
#include "base/mem.h"

/* GCM uses the first 12 bytes of the IV field. Its data is in counter mode, starting from 2. */
enum { GCM_NONCE_SIZE = 12, GCM_FIRST_COUNTER = 2, LENGTH_SIZE = 4 };

static const struct {
    const char *name;
    uint32_t magic;
} MODES[CIPHER_COUNT] = {
    [CIPHER_NONE] = {"none", 0},
    [CIPHER_AES_GCM] = {"AES-GCM", 0x7f3a5ed8},
    [CIPHER_AES_CBC] = {"AES-CBC", 0x7f3a5ed9},
    [CIPHER_SM4_CBC] = {"SM4-CBC", 0x7f3a5eda},
};

enum cipher_job { JOB_NONE, JOB_OPEN, JOB_WINDOW, JOB_ENCRYPT };

struct cipher {
    enum cipher_mode mode;
    uint8_t key[CIPHER_KEY_MAX];
    size_t key_size;
    EVP_CIPHER_CTX *context;
    enum cipher_job job; /* What the context is keyed for. */
};

const char *cipher_mode_name(enum cipher_mode mode)
{
    return MODES[mode].name;
}

enum cipher_mode cipher_mode_from_name(const char *name)
{
    for (enum cipher_mode mode = CIPHER_AES_GCM; mode < CIPHER_COUNT; mode++) {
        if (strcasecmp(name, MODES[mode].name) == 0)
            return mode;
    }
    return CIPHER_NONE;
}

enum cipher_mode cipher_mode_from_magic(const uint8_t magic[CIPHER_MAGIC_SIZE])
{
    for (enum cipher_mode mode = CIPHER_AES_GCM; mode < CIPHER_COUNT; mode++) {
        if (endian_load_u32le(magic) == MODES[mode].magic)
            return mode;
    }
    return CIPHER_NONE;
}

bool cipher_key_fits(enum cipher_mode mode, size_t key_size)
{
    return key_size == 16 || (mode != CIPHER_SM4_CBC && (key_size == 24 || key_size == 32));
}

static int library_failed(struct error *err)
{
    const char *reason = ERR_reason_error_string(ERR_get_error());

    ERR_clear_error();
    return error_set(err, ERROR_IO, "libcrypto failed: %s", reason ? reason : "no reason given");
}

/* The two uses of HMAC take inputs of different lengths, so neither can stand in for the other. */
static int keyed(struct bytes key, const void *data, size_t size, struct digest *out,
                 struct error *err)
{
    struct digest result;

    assert(key.size <= INT_MAX);
    if (!HMAC(EVP_sha256(), key.data, (int)key.size, data, size, result.bytes, NULL))
        return library_failed(err);
    *out = result;
    return 0;
}

int cipher_key_check(struct bytes key, struct digest *out, struct error *err)
{
    /* HMAC pads a key with zeros, so without the length a longer key could pass for a shorter. */
    uint8_t label[24] = "ckptd key check";

    endian_store_u64le(label + 16, key.size);
    return keyed(key, label, sizeof label, out, err);
}

int cipher_keyed_digest(struct bytes key, const struct digest *plain, struct digest *out,
                        struct error *err)
{
    return keyed(key, plain->bytes, DIGEST_SIZE, out, err);
}

void cipher_wipe(void *data, size_t size)
{
    if (size > 0)
        OPENSSL_cleanse(data, size);
}

int cipher_new(enum cipher_mode mode, struct bytes key, struct cipher **out, struct error *err)
{
    struct cipher *cipher;

    assert(mode > CIPHER_NONE && mode < CIPHER_COUNT);
    if (!cipher_key_fits(mode, key.size))
        return error_set(err, ERROR_BAD_REQUEST, "%s takes a key of %s bytes, not %zu",
                         MODES[mode].name, mode == CIPHER_SM4_CBC ? "16" : "16, 24 or 32",
                         key.size);
    cipher = mem_alloc(1, sizeof *cipher, err);
    if (!cipher)
        return -1;
    cipher->context = EVP_CIPHER_CTX_new();
    if (!cipher->context) {
        mem_free(cipher);
        return error_no_memory(err);
    }
    cipher->mode = mode;
    cipher->key_size = key.size;
    memcpy(cipher->key, key.data, key.size);
    *out = cipher;
    return 0;
}

void cipher_free(struct cipher *cipher)
{
    if (!cipher)
        return;
    EVP_CIPHER_CTX_free(cipher->context);
    cipher_wipe(cipher->key, sizeof cipher->key);
    mem_free(cipher);
}

static int set_key(struct cipher *cipher, enum cipher_job job, struct error *err)
{
    const char *chaining = job == JOB_WINDOW ? "CTR" : "GCM";
    EVP_CIPHER *algorithm;
    char name[32] = "SM4-CBC";
    bool keyed_up;

    if (cipher->mode != CIPHER_SM4_CBC)
        snprintf(name, sizeof name, "AES-%d-%s", (int)cipher->key_size * 8,
                 cipher->mode == CIPHER_AES_GCM ? chaining : "CBC");
    cipher->job = JOB_NONE;
    algorithm = EVP_CIPHER_fetch(NULL, name, NULL);
    keyed_up =
        algorithm && EVP_CIPHER_CTX_reset(cipher->context) &&
        EVP_CipherInit_ex2(cipher->context, algorithm, cipher->key, NULL, job == JOB_ENCRYPT, NULL);
    EVP_CIPHER_free(algorithm);
    if (!keyed_up)
        return library_failed(err);
    cipher->job = job;
    return 0;
}

/* Looking an algorithm up and keying it cost more than a small window, so that is done once. */
static int start(struct cipher *cipher, enum cipher_job job, const uint8_t *iv, struct error *err)
{
    if (cipher->job != job && set_key(cipher, job, err) < 0)
        return -1;
    if (!EVP_CipherInit_ex2(cipher->context, NULL, NULL, iv, -1, NULL) ||
        !EVP_CIPHER_CTX_set_padding(cipher->context, job != JOB_WINDOW))
        return library_failed(err);
    return 0;
}

static int transform(struct cipher *cipher, struct bytes input, uint8_t *out, size_t *out_size,
                     struct error *err)
{
    int size = 0;

    assert(input.size <= INT_MAX - CIPHER_BLOCK_SIZE);
    if (!EVP_CipherUpdate(cipher->context, out, &size, input.data, (int)input.size))
        return library_failed(err);
    *out_size = (size_t)size;
    return 0;
}

int cipher_open_begin(struct cipher *cipher, const uint8_t iv[CIPHER_IV_SIZE],
                      const uint8_t tag[CIPHER_TAG_SIZE], struct error *err)
{
    uint8_t copy[CIPHER_TAG_SIZE];

    if (start(cipher, JOB_OPEN, iv, err) < 0)
        return -1;
    if (cipher->mode != CIPHER_AES_GCM)
        return 0;
    memcpy(copy, tag, sizeof copy);
    if (EVP_CIPHER_CTX_ctrl(cipher->context, EVP_CTRL_AEAD_SET_TAG, sizeof copy, copy) <= 0)
        return library_failed(err);
    return 0;
}

int cipher_open_add(struct cipher *cipher, struct bytes input, uint8_t *out, size_t *out_size,
                    struct error *err)
{
    assert(cipher->job == JOB_OPEN);
    return transform(cipher, input, out, out_size, err);
}

bool cipher_open_end(struct cipher *cipher, uint8_t out[CIPHER_BLOCK_SIZE], size_t *out_size)
{
    int size = 0;
    bool sound = EVP_CipherFinal_ex(cipher->context, out, &size) > 0;

    ERR_clear_error();
    *out_size = sound ? (size_t)size : 0;
    return sound;
}

struct cipher_window cipher_window_for(enum cipher_mode mode, uint64_t offset, size_t size)
{
    uint64_t first = offset - offset % CIPHER_BLOCK_SIZE, end = offset + size;

    if (mode != CIPHER_AES_GCM) {
        /* A CBC block needs the one before it, which itself then decrypts to noise. */
        first -= first > 0 ? CIPHER_BLOCK_SIZE : 0;
        end = div_ceil_u64(end, CIPHER_BLOCK_SIZE) * CIPHER_BLOCK_SIZE;
    }
    return (struct cipher_window){first, end - first, offset - first};
}

int cipher_decrypt_window(struct cipher *cipher, const uint8_t iv[CIPHER_IV_SIZE],
                          struct cipher_window window, uint8_t *bytes, struct error *err)
{
    uint8_t state[CIPHER_IV_SIZE];
    size_t size;

    memcpy(state, iv, sizeof state);
    if (cipher->mode == CIPHER_AES_GCM) {
        uint32_t counter = (uint32_t)(GCM_FIRST_COUNTER + window.offset / CIPHER_BLOCK_SIZE);

        endian_store_u32le(state + GCM_NONCE_SIZE, __builtin_bswap32(counter));
    }
    if (start(cipher, JOB_WINDOW, state, err) < 0 ||
        transform(cipher, (struct bytes){bytes, window.size}, bytes, &size, err) < 0)
        return -1;
    assert(size == window.size);
    return 0;
}

size_t cipher_header_size(enum cipher_mode mode)
{
    return CIPHER_MAGIC_SIZE + (mode == CIPHER_AES_GCM ? CIPHER_TAG_SIZE : 0U) + 3 * LENGTH_SIZE +
           CIPHER_IV_SIZE;
}

size_t cipher_frame_size(enum cipher_mode mode, size_t plain_size)
{
    size_t padding = CIPHER_BLOCK_SIZE - plain_size % CIPHER_BLOCK_SIZE;

    return cipher_header_size(mode) + plain_size + (mode == CIPHER_AES_GCM ? 0 : padding);
}

uint64_t cipher_file_size(enum cipher_mode mode, uint64_t plain_size, size_t frame_plain_size)
{
    size_t rest = plain_size % frame_plain_size;

    return plain_size / frame_plain_size * cipher_frame_size(mode, frame_plain_size) +
           (rest > 0 ? cipher_frame_size(mode, rest) : 0);
}

int cipher_encrypt_frame(struct cipher *cipher, uint8_t *frame, size_t plain_size,
                         struct error *err)
{
    size_t header_size = cipher_header_size(cipher->mode), done;
    uint32_t size = (uint32_t)(cipher_frame_size(cipher->mode, plain_size) - header_size);
    uint8_t *text = frame + header_size, *iv = text - LENGTH_SIZE - CIPHER_IV_SIZE;
    int last;

    assert(plain_size > 0 && plain_size <= CIPHER_FRAME_MAX);
    endian_store_u32le(frame, MODES[cipher->mode].magic);
    endian_store_u32le(iv - 2 * LENGTH_SIZE, 2 * LENGTH_SIZE + CIPHER_IV_SIZE + size);
    endian_store_u32le(iv - LENGTH_SIZE, CIPHER_IV_SIZE);
    endian_store_u32le(text - LENGTH_SIZE, size);
    if (random_fill(iv, CIPHER_IV_SIZE, err) < 0 || start(cipher, JOB_ENCRYPT, iv, err) < 0 ||
        transform(cipher, (struct bytes){text, plain_size}, text, &done, err) < 0)
        return -1;
    if (!EVP_CipherFinal_ex(cipher->context, text + done, &last) ||
        (cipher->mode == CIPHER_AES_GCM &&
         EVP_CIPHER_CTX_ctrl(cipher->context, EVP_CTRL_AEAD_GET_TAG, CIPHER_TAG_SIZE,
                             frame + CIPHER_MAGIC_SIZE) <= 0))
        return library_failed(err);
    assert(done + (size_t)last == size);
    return 0;
}
