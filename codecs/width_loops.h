/* The loops of element_loops.h for one width. It defines WORD as the type of an element, LOW_BITS
 * as the number of its bits below the top 16, and OF_WIDTH to name the functions.
 *
 * Each loop copies its arguments first, so that its stores cannot seem to change them. */

#define LOW_MASK ((WORD)((UINT64_C(1) << LOW_BITS) - 1))

LOOP static inline WORD OF_WIDTH(load)(const uint8_t *elements, size_t i)
{
    WORD value;

    memcpy(&value, elements + i * sizeof value, sizeof value);
    return value;
}

LOOP static inline WORD OF_WIDTH(load_planes)(const uint8_t *const *planes, size_t i)
{
    WORD value = 0;

    EACH_BYTE (byte)
        value |= (WORD)((WORD)planes[byte][i] << 8 * byte);
    return value;
}

LOOP static inline void OF_WIDTH(store_planes)(uint8_t *const *planes, size_t i, WORD value)
{
    EACH_BYTE (byte)
        planes[byte][i] = (uint8_t)(value >> 8 * byte);
}

LOOP static inline uint16_t OF_WIDTH(top)(WORD value)
{
    return (uint16_t)(sizeof value == 1 ? value << 8 : value >> LOW_BITS);
}

LOOP static inline WORD OF_WIDTH(rotate_top_left)(WORD value, unsigned by)
{
    uint16_t top = OF_WIDTH(top)(value), rotated = (uint16_t)(top << by | top >> (16 - by));

    return (WORD)((WORD)rotated << LOW_BITS | (value & LOW_MASK));
}

LOOP static void OF_WIDTH(split)(const struct block *block, const uint8_t *plain,
                                 uint8_t *const *planes)
{
    const struct block own = *block;
    uint8_t *to[sizeof(WORD)];

    memcpy(to, planes, sizeof to);
    EACH_ELEMENT (i, own.count) {
        WORD value = OF_WIDTH(load)(plain, i);

        if (own.element.rotates)
            value = OF_WIDTH(rotate_top_left)(value, 1);
        OF_WIDTH(store_planes)(to, i, value);
    }
}

LOOP static void OF_WIDTH(join)(const struct block *block, const uint8_t *const *planes,
                                uint8_t *out)
{
    const struct block own = *block;
    const uint8_t *from[sizeof(WORD)];

    memcpy(from, planes, sizeof from);
    EACH_ELEMENT (i, own.count) {
        WORD value = OF_WIDTH(load_planes)(from, i);

        if (own.element.rotates)
            value = OF_WIDTH(rotate_top_left)(value, 15);
        memcpy(out + i * sizeof value, &value, sizeof value);
    }
}

LOOP static void OF_WIDTH(subtract)(const struct block *block, const uint8_t *plain,
                                    uint8_t *const *planes)
{
    const struct block own = *block;
    uint8_t *to[sizeof(WORD)];

    memcpy(to, planes, sizeof to);
    EACH_ELEMENT (i, own.count) {
        WORD step = (WORD)(OF_WIDTH(load)(plain, i) - OF_WIDTH(load)(own.base, i));
        WORD negative = step >> (8 * sizeof step - 1), size = step ^ (WORD)-negative;
        WORD low = size & LOW_MASK;

        OF_WIDTH(store_planes)(to, i, (WORD)((size ^ low) << 1 | negative << LOW_BITS | low));
    }
}

LOOP static void OF_WIDTH(add)(const struct block *block, const uint8_t *const *planes,
                               uint8_t *out)
{
    const struct block own = *block;
    const uint8_t *from[sizeof(WORD)];

    memcpy(from, planes, sizeof from);
    EACH_ELEMENT (i, own.count) {
        WORD difference = OF_WIDTH(load_planes)(from, i), negative = difference >> LOW_BITS & 1;
        WORD size = (WORD)((difference >> 1 & ~LOW_MASK) | (difference & LOW_MASK));
        WORD value = (WORD)(OF_WIDTH(load)(own.base, i) + (size ^ (WORD)-negative));

        memcpy(out + i * sizeof value, &value, sizeof value);
    }
}

/* The upper half of a product with `scale` is a shift that the compiler keeps in 16-bit lanes, as
 * long as it cannot see where `scale` comes from. */
LOOP __attribute__((noinline)) static void
OF_WIDTH(find_groups)(const struct block *block, uint16_t scale, int16_t first, uint8_t *groups)
{
    const struct block own = *block;

    EACH_ELEMENT (i, own.count) {
        uint16_t unsigned_top = (uint16_t)(OF_WIDTH(top)(OF_WIDTH(load)(own.base, i)) << 1);
        int16_t exponent = (int16_t)((uint32_t)unsigned_top * scale >> 16);
        int16_t group = (int16_t)(exponent - first);

        group = (int16_t)(group < 0 ? 0 : group);
        groups[i] = (uint8_t)(group < FORMAT_GROUPS - 1 ? group : FORMAT_GROUPS - 1);
    }
}

#undef LOW_MASK
#undef WORD
#undef LOW_BITS
#undef OF_WIDTH
