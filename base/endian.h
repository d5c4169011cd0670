/* Little-endian integers at any alignment. Tensor data is never swapped, so the host must match. */
#ifndef BASE_ENDIAN_H
#define BASE_ENDIAN_H

#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ckptd needs a little-endian host");
_Static_assert(sizeof(size_t) == sizeof(uint64_t), "ckptd needs a 64-bit host");

static inline uint32_t endian_load_u32le(const void *bytes)
{
    uint32_t value;

    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline uint64_t endian_load_u64le(const void *bytes)
{
    uint64_t value;

    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline void endian_store_u32le(void *bytes, uint32_t value)
{
    memcpy(bytes, &value, sizeof value);
}

static inline void endian_store_u64le(void *bytes, uint64_t value)
{
    memcpy(bytes, &value, sizeof value);
}

#endif
