#include "storage/blobs/key.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

#define HEX_DIGITS "0123456789abcdef"

enum {
    DIGEST_AT = OBJECT_SHELF_DIGITS + 1,
    SUFFIX_AT = DIGEST_AT + 2 * DIGEST_SIZE + 1,
    RANDOM_SIZE = 8,
};

int object_key_new(unsigned shelf, const struct digest *digest, const char *store_id,
                   char key[OBJECT_KEY_SIZE], struct error *err)
{
    uint8_t random[RANDOM_SIZE];
    char digest_hex[DIGEST_HEX_SIZE], random_hex[2 * RANDOM_SIZE + 1];

    if (random_fill(random, sizeof random, err) < 0)
        return -1;
    digest_to_hex(digest, digest_hex);
    hex_encode(random, sizeof random, random_hex);
    snprintf(key, OBJECT_KEY_SIZE, "%03x/%s-%.8s%s", shelf % OBJECT_SHELVES, digest_hex, store_id,
             random_hex);
    return 0;
}

bool object_key_parse(const char *key, const char *store_id, struct digest *out)
{
    char hex[DIGEST_HEX_SIZE] = "";

    if (strlen(key) != OBJECT_KEY_SIZE - 1 || strspn(key, HEX_DIGITS) != OBJECT_SHELF_DIGITS ||
        key[DIGEST_AT - 1] != '/' || key[SUFFIX_AT - 1] != '-' ||
        key[SUFFIX_AT + strspn(key + SUFFIX_AT, HEX_DIGITS)] != '\0')
        return false;
    if (store_id && !text_starts_with(key + SUFFIX_AT, store_id))
        return false;
    memcpy(hex, key + DIGEST_AT, sizeof hex - 1);
    return hex_decode(hex, out->bytes, sizeof out->bytes);
}
