#include "base/digest.h"

/* The EVP interface allocates and can fail; the older one runs the same code and does neither. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <xxhash.h>

_Static_assert(sizeof(SHA256_CTX) <= sizeof(struct hasher), "struct hasher holds a SHA256_CTX");

static SHA256_CTX *context_of(struct hasher *hasher)
{
    return (SHA256_CTX *)(void *)hasher;
}

void hasher_init(struct hasher *hasher)
{
    SHA256_Init(context_of(hasher));
}

void hasher_add(struct hasher *hasher, const void *data, size_t size)
{
    SHA256_Update(context_of(hasher), data, size);
}

void hasher_add_u64(struct hasher *hasher, uint64_t value)
{
    hasher_add(hasher, &value, sizeof value);
}

void hasher_add_text(struct hasher *hasher, const char *text)
{
    size_t size = text ? strlen(text) : 0;

    hasher_add_u64(hasher, text ? size : UINT64_MAX);
    hasher_add(hasher, text, size);
}

struct digest hasher_finish(struct hasher *hasher)
{
    struct digest digest;

    SHA256_Final(digest.bytes, context_of(hasher));
    return digest;
}

struct digest digest_of(const void *data, size_t size)
{
    struct hasher hasher;

    hasher_init(&hasher);
    hasher_add(&hasher, data, size);
    return hasher_finish(&hasher);
}

bool digest_equal(const struct digest *a, const struct digest *b)
{
    return memcmp(a->bytes, b->bytes, DIGEST_SIZE) == 0;
}

void digest_to_hex(const struct digest *digest, char hex[DIGEST_HEX_SIZE])
{
    hex_encode(digest->bytes, DIGEST_SIZE, hex);
}

/* x86 builds of libxxhash may carry a variant that picks vector instructions at run time. */
extern XXH64_hash_t XXH3_64bits_dispatch(const void *data, size_t size) __attribute__((weak));

uint64_t checksum_of(const void *data, size_t size)
{
    return XXH3_64bits_dispatch ? XXH3_64bits_dispatch(data, size) : XXH3_64bits(data, size);
}

extern XXH_errorcode XXH3_128bits_update_dispatch(XXH3_state_t *state, const void *data,
                                                  size_t size) __attribute__((weak));

static XXH3_state_t *state_of(struct wide_hasher *hasher)
{
    return (XXH3_state_t *)(void *)hasher;
}

int wide_hasher_new(struct wide_hasher **out, struct error *err)
{
    XXH3_state_t *state = XXH3_createState();

    if (!state)
        return error_no_memory(err);
    XXH3_128bits_reset(state);
    *out = (struct wide_hasher *)(void *)state;
    return 0;
}

void wide_hasher_add(struct wide_hasher *hasher, const void *data, size_t size)
{
    if (XXH3_128bits_update_dispatch)
        XXH3_128bits_update_dispatch(state_of(hasher), data, size);
    else
        XXH3_128bits_update(state_of(hasher), data, size);
}

struct wide_checksum wide_hasher_finish(struct wide_hasher *hasher)
{
    XXH128_canonical_t canonical;
    struct wide_checksum checksum;

    XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(state_of(hasher)));
    memcpy(checksum.bytes, canonical.digest, sizeof checksum.bytes);
    return checksum;
}

void wide_hasher_free(struct wide_hasher *hasher)
{
    if (hasher)
        XXH3_freeState(state_of(hasher));
}

void hex_encode(const void *data, size_t size, char *out)
{
    static const char DIGITS[] = "0123456789abcdef";
    const uint8_t *bytes = data;

    for (size_t i = 0; i < size; i++) {
        out[2 * i] = DIGITS[bytes[i] >> 4];
        out[2 * i + 1] = DIGITS[bytes[i] & 15];
    }
    out[2 * size] = 0;
}

static int digit_value(char digit)
{
    return digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10;
}

bool hex_decode(const char *hex, void *out, size_t size)
{
    uint8_t *bytes = out;

    if (strspn(hex, "0123456789abcdefABCDEF") != 2 * size || hex[2 * size] != 0)
        return false;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(digit_value(hex[2 * i]) << 4 | digit_value(hex[2 * i + 1]));
    return true;
}

int random_fill(void *out, size_t size, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = getrandom((uint8_t *)out + done, size - done, 0);

        if (got < 0 && errno != EINTR)
            return error_set_errno(err, errno, "reading random bytes");
        done += got < 0 ? 0 : (size_t)got;
    }
    return 0;
}
