#include "base/checked.h"
#include "base/endian.h"

#define LOOP
#include "codecs/element_loops.h"

static size_t find_changes(const struct block *block, const uint8_t *plain, size_t most,
                           uint32_t *positions)
{
    size_t width = block->element.width, size = block->count * width, found = 0, at = 0;
    unsigned width_shift = (unsigned)__builtin_ctzll(width);
    uint64_t element_mask = UINT64_MAX >> (64 - 8 * width);

    for (; at + 8 <= size && found <= most; at += 8) {
        uint64_t changed = endian_load_u64le(plain + at) ^ endian_load_u64le(block->base + at);

        while (changed) {
            size_t byte = (size_t)__builtin_ctzll(changed) / 8 & ~(width - 1);

            positions[found++] = (uint32_t)((at + byte) >> width_shift);
            changed &= ~(element_mask << 8 * byte);
        }
    }
    for (; at < size && found <= most; at += width) {
        if (memcmp(plain + at, block->base + at, width) != 0)
            positions[found++] = (uint32_t)(at >> width_shift);
    }
    return found;
}

/* A pointer that advanced in memory would make each element wait for the last of its group. So for
 * a short stretch, the eight runs' progress is kept in the bytes of one register. */
enum { STRETCH = 255 };

static inline size_t advance(uint64_t *progress, uint8_t group)
{
    size_t before = *progress >> 8 * group & 0xff;

    *progress += UINT64_C(1) << 8 * group;
    return before;
}

static void deal(const uint8_t *bytes, const uint8_t *groups, size_t count, uint8_t **runs)
{
    for (size_t at = 0; at < count;) {
        uint64_t progress = 0;

        for (size_t end = min_u64(at + STRETCH, count); at < end; at++)
            runs[groups[at]][advance(&progress, groups[at])] = bytes[at];
        for (size_t group = 0; group < FORMAT_GROUPS; group++)
            runs[group] += progress >> 8 * group & 0xff;
    }
}

static void collect(const uint8_t **runs, const uint8_t *groups, size_t count, uint8_t *bytes)
{
    for (size_t at = 0; at < count;) {
        uint64_t progress = 0;

        for (size_t end = min_u64(at + STRETCH, count); at < end; at++)
            bytes[at] = runs[groups[at]][advance(&progress, groups[at])];
        for (size_t group = 0; group < FORMAT_GROUPS; group++)
            runs[group] += progress >> 8 * group & 0xff;
    }
}

static size_t escape(uint8_t *low, const uint8_t *high, size_t count, uint8_t *escaped_low,
                     uint8_t *escaped_high)
{
    size_t escaped = 0;

    for (size_t i = 0; i < count; i++) {
        uint8_t symbol = high[i] ? FORMAT_ESCAPE : low[i];

        escaped_low[escaped] = low[i];
        escaped_high[escaped] = high[i];
        escaped += symbol == FORMAT_ESCAPE;
        low[i] = symbol;
    }
    return escaped;
}

static size_t unescape(const uint8_t *escaped_low, const uint8_t *escaped_high, size_t count,
                       uint8_t *low, uint8_t *high)
{
    size_t escaped = 0;

    memset(high, 0, count);
    for (uint8_t *at = low; (at = memchr(at, FORMAT_ESCAPE, count - (size_t)(at - low))); at++) {
        *at = escaped_low[escaped];
        high[at - low] = escaped_high[escaped++];
    }
    return escaped;
}

static size_t drop_zeros(const uint8_t *bytes, size_t count, uint8_t *bitmap, uint8_t *others)
{
    size_t kept = 0;

    for (size_t at = 0; at < count; at += 64) {
        uint64_t bits = 0;

        for (size_t i = 0; i < 64 && at + i < count; i++) {
            uint8_t byte = bytes[at + i];

            bits |= (uint64_t)(byte != 0) << i;
            others[kept] = byte;
            kept += byte != 0;
        }
        endian_store_u64le(bitmap + at / 8, bits);
    }
    return kept;
}

static size_t restore_zeros(const uint8_t *bitmap, const uint8_t *others, size_t count,
                            uint8_t *bytes)
{
    size_t kept = 0;

    memset(bytes, 0, count);
    for (size_t at = 0; at < count; at += 64) {
        uint64_t bits = endian_load_u64le(bitmap + at / 8);

        if (count - at < 64)
            bits &= (UINT64_C(1) << (count - at)) - 1;
        for (; bits; bits &= bits - 1)
            bytes[at + (size_t)__builtin_ctzll(bits)] = others[kept++];
    }
    return kept;
}

const struct kernels kernels_portable = {
    .split = split,
    .join = join,
    .subtract = subtract,
    .add = add,
    .find_changes = find_changes,
    .find_groups = find_groups,
    .deal = deal,
    .collect = collect,
    .escape = escape,
    .unescape = unescape,
    .drop_zeros = drop_zeros,
    .restore_zeros = restore_zeros,
};
