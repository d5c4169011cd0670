/* SHA-256, which names content; XXH3, which finds damage; and hex and random bytes for names. */
#ifndef BASE_DIGEST_H
#define BASE_DIGEST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { DIGEST_SIZE = 32, DIGEST_HEX_SIZE = 2 * DIGEST_SIZE + 1 };

struct digest {
    uint8_t bytes[DIGEST_SIZE];
};

/* A running SHA-256. It owns no memory and may be copied. */
struct hasher {
    uint64_t state[14];
};

void hasher_init(struct hasher *hasher);
void hasher_add(struct hasher *hasher, const void *data, size_t size);
void hasher_add_u64(struct hasher *hasher, uint64_t value);
/* Adds the length too, so that neighbouring fields cannot run together. NULL differs from "". */
void hasher_add_text(struct hasher *hasher, const char *text);
struct digest hasher_finish(struct hasher *hasher);

struct digest digest_of(const void *data, size_t size);
bool digest_equal(const struct digest *a, const struct digest *b);
void digest_to_hex(const struct digest *digest, char hex[DIGEST_HEX_SIZE]);

uint64_t checksum_of(const void *data, size_t size);

/* XXH3's 128 bits, in the order in which `xxh128sum` prints them. */
struct wide_checksum {
    uint8_t bytes[16];
};

/* A running wide checksum. The caller ends *out with wide_hasher_free, which accepts NULL. */
struct wide_hasher;

int wide_hasher_new(struct wide_hasher **out, struct error *err);
void wide_hasher_add(struct wide_hasher *hasher, const void *data, size_t size);
struct wide_checksum wide_hasher_finish(struct wide_hasher *hasher);
void wide_hasher_free(struct wide_hasher *hasher);

/* Writes 2 * size lower-case digits and a NUL. */
void hex_encode(const void *data, size_t size, char *out);
/* Reads exactly 2 * size digits of either case, which must end the string. */
bool hex_decode(const char *hex, void *out, size_t size);

/* Bytes from the system's secure generator. */
int random_fill(void *out, size_t size, struct error *err);

#endif
