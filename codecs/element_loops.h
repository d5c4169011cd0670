/* The kernels that treat every element alike, as plain loops. Each set of kernels includes this
 * file, with LOOP defined as its functions' attributes, and the compiler writes the vector code. */
#include <string.h>

#include "codecs/kernels.h"

#define EACH_BYTE(byte, type)                                                                      \
    _Pragma("GCC unroll 8") for (size_t byte = 0; byte < sizeof(type); byte++)
/* No turn of such a loop touches the bytes of another, which the compiler cannot know. */
#ifdef __clang__
#define EACH_ELEMENT(i, count) for (size_t i = 0; i < (count); i++)
#else
#define EACH_ELEMENT(i, count) _Pragma("GCC ivdep") for (size_t i = 0; i < (count); i++)
#endif

#define DEFINE_LOOPS(bits)                                                                         \
    LOOP static inline uint##bits##_t load_##bits(const uint8_t *elements, size_t i)               \
    {                                                                                              \
        uint##bits##_t value;                                                                      \
        memcpy(&value, elements + i * sizeof value, sizeof value);                                 \
        return value;                                                                              \
    }                                                                                              \
    LOOP static inline uint##bits##_t load_planes_##bits(const uint8_t *const *planes, size_t i)   \
    {                                                                                              \
        uint##bits##_t value = 0;                                                                  \
        EACH_BYTE(byte, value)                                                                     \
        value |= (uint##bits##_t)((uint##bits##_t)planes[byte][i] << 8 * byte);                    \
        return value;                                                                              \
    }                                                                                              \
    LOOP static inline uint16_t top_##bits(uint##bits##_t value)                                   \
    {                                                                                              \
        return (uint16_t)((bits) == 8 ? value << 8 : value >> ((bits)-16) % (bits));               \
    }                                                                                              \
    /* Rotates the top 16 bits to the left. */                                                     \
    LOOP static inline uint##bits##_t rotate_##bits(uint##bits##_t value, unsigned by)             \
    {                                                                                              \
        uint16_t top = top_##bits(value);                                                          \
        uint16_t change = top ^ (uint16_t)(top << by | top >> (16 - by));                          \
        return value ^ (uint##bits##_t)((uint##bits##_t)change << ((bits) + (bits)-16) % (bits));  \
    }                                                                                              \
    LOOP static void split_##bits(const struct block *block, const uint8_t *plain,                 \
                                  uint8_t *const *planes)                                          \
    {                                                                                              \
        const struct block own = *block;                                                           \
        uint8_t *to[(bits) / 8];                                                                   \
        memcpy(to, planes, sizeof to);                                                             \
        EACH_ELEMENT(i, own.count)                                                                 \
        {                                                                                          \
            uint##bits##_t value = load_##bits(plain, i);                                          \
            value = own.element.rotates ? rotate_##bits(value, 1) : value;                         \
            EACH_BYTE(byte, value)                                                                 \
            to[byte][i] = (uint8_t)(value >> 8 * byte);                                            \
        }                                                                                          \
    }                                                                                              \
    LOOP static void join_##bits(const struct block *block, const uint8_t *const *planes,          \
                                 uint8_t *out)                                                     \
    {                                                                                              \
        const struct block own = *block;                                                           \
        const uint8_t *from[(bits) / 8];                                                           \
        memcpy(from, planes, sizeof from);                                                         \
        EACH_ELEMENT(i, own.count)                                                                 \
        {                                                                                          \
            uint##bits##_t value = load_planes_##bits(from, i);                                    \
            value = own.element.rotates ? rotate_##bits(value, 15) : value;                        \
            memcpy(out + i * sizeof value, &value, sizeof value);                                  \
        }                                                                                          \
    }                                                                                              \
    LOOP static void subtract_##bits(const struct block *block, const uint8_t *plain,              \
                                     uint8_t *const *planes)                                       \
    {                                                                                              \
        const struct block own = *block;                                                           \
        uint8_t *to[(bits) / 8];                                                                   \
        memcpy(to, planes, sizeof to);                                                             \
        EACH_ELEMENT(i, own.count)                                                                 \
        {                                                                                          \
            uint##bits##_t value =                                                                 \
                (uint##bits##_t)(load_##bits(plain, i) - load_##bits(own.base, i));                \
            value = (uint##bits##_t)(value << 1 ^ -(value >> ((bits)-1)));                         \
            EACH_BYTE(byte, value)                                                                 \
            to[byte][i] = (uint8_t)(value >> 8 * byte);                                            \
        }                                                                                          \
    }                                                                                              \
    LOOP static void add_##bits(const struct block *block, const uint8_t *const *planes,           \
                                uint8_t *out)                                                      \
    {                                                                                              \
        const struct block own = *block;                                                           \
        const uint8_t *from[(bits) / 8];                                                           \
        memcpy(from, planes, sizeof from);                                                         \
        EACH_ELEMENT(i, own.count)                                                                 \
        {                                                                                          \
            uint##bits##_t value = load_planes_##bits(from, i);                                    \
            value = (uint##bits##_t)(load_##bits(own.base, i) + (value >> 1 ^ -(value & 1)));      \
            memcpy(out + i * sizeof value, &value, sizeof value);                                  \
        }                                                                                          \
    }                                                                                              \
    LOOP static void find_groups_##bits(const struct block *block, uint16_t first,                 \
                                        uint8_t *groups)                                           \
    {                                                                                              \
        const struct block own = *block;                                                           \
        /* A product's upper half is a shift that stays in 16-bit lanes. */                        \
        const uint16_t scale = (uint16_t)(0x10000U >> own.element.exponent_shift);                 \
        EACH_ELEMENT(i, own.count)                                                                 \
        {                                                                                          \
            uint16_t magnitude = top_##bits(load_##bits(own.base, i)) & 0x7fff;                    \
            uint16_t exponent = (uint16_t)((uint32_t)magnitude * scale >> 16);                     \
            uint16_t group = (uint16_t)((exponent > first ? exponent : first) - first);            \
            groups[i] = (uint8_t)(group < FORMAT_GROUPS ? group : FORMAT_GROUPS - 1);              \
        }                                                                                          \
    }

DEFINE_LOOPS(8)
DEFINE_LOOPS(16)
DEFINE_LOOPS(32)
DEFINE_LOOPS(64)

#define BY_WIDTH(block, name)                                                                      \
    ((block)->element.width == 1   ? name##_8                                                      \
     : (block)->element.width == 2 ? name##_16                                                     \
     : (block)->element.width == 4 ? name##_32                                                     \
                                   : name##_64)

static void split(const struct block *block, const uint8_t *plain, uint8_t *const *planes)
{
    BY_WIDTH(block, split)(block, plain, planes);
}

static void join(const struct block *block, const uint8_t *const *planes, uint8_t *out)
{
    BY_WIDTH(block, join)(block, planes, out);
}

static void subtract(const struct block *block, const uint8_t *plain, uint8_t *const *planes)
{
    BY_WIDTH(block, subtract)(block, plain, planes);
}

static void add(const struct block *block, const uint8_t *const *planes, uint8_t *out)
{
    BY_WIDTH(block, add)(block, planes, out);
}

static void find_groups(const struct block *block, uint16_t first_exponent, uint8_t *groups)
{
    BY_WIDTH(block, find_groups)(block, first_exponent, groups);
}
