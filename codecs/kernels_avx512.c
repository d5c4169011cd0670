#include "codecs/kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#include "base/endian.h"

#define LOOP                                                                                       \
    __attribute__((target("avx512f,avx512bw,avx512vl,avx512vbmi,avx512vbmi2,bmi,bmi2,popcnt")))
#include "codecs/element_loops.h"

enum { LANES = 64, PREFETCH_BYTES = 2048 };

/* The lanes that hold data when `left` bytes remain. */
LOOP static inline uint64_t lanes(size_t left)
{
    return left < LANES ? (UINT64_C(1) << left) - 1 : UINT64_MAX;
}

/* Appends the chosen bytes to a packed run. Some processors are slow to compress into memory. */
LOOP static inline size_t pack(uint8_t *run, uint64_t chosen, __m512i bytes)
{
    _mm512_storeu_si512(run, _mm512_maskz_compress_epi8(chosen, bytes));
    return (size_t)__builtin_popcountll(chosen);
}

LOOP static inline uint64_t differing(__m512i a, __m512i b, size_t width)
{
    return width == 2   ? _mm512_cmpneq_epi16_mask(a, b)
           : width == 4 ? _mm512_cmpneq_epi32_mask(a, b)
           : width == 8 ? _mm512_cmpneq_epi64_mask(a, b)
                        : _mm512_cmpneq_epi8_mask(a, b);
}

/* A bit for each of the LANES elements at `a` that differs from the one at `b`. */
LOOP static inline uint64_t changes_among(const uint8_t *a, const uint8_t *b, size_t width)
{
    uint64_t changed = 0;

    for (size_t part = 0; part < width; part++, a += LANES, b += LANES) {
        __builtin_prefetch(a + PREFETCH_BYTES);
        __builtin_prefetch(b + PREFETCH_BYTES);
        changed |= differing(_mm512_loadu_si512(a), _mm512_loadu_si512(b), width)
                   << part * (LANES / width);
    }
    return changed;
}

LOOP static inline size_t find_changes_of_width(const struct block *block, size_t width,
                                                const uint8_t *plain, size_t most,
                                                uint32_t *positions)
{
    const uint8_t *base = block->base;
    size_t count = block->count, found = 0, at = 0;

    for (; at + LANES <= count && found <= most; at += LANES) {
        uint64_t changed = changes_among(plain + at * width, base + at * width, width);
        uint32_t *next = positions + found;

        found += (size_t)__builtin_popcountll(changed);
        /* Four are written whether or not they exist: nothing could predict a branch on each. */
        do {
            for (int i = 0; i < 4; i++, changed &= changed - 1)
                *next++ = (uint32_t)(at + _tzcnt_u64(changed));
        } while (changed);
    }
    for (; at < count && found <= most; at++) {
        if (memcmp(plain + at * width, base + at * width, width) != 0)
            positions[found++] = (uint32_t)at;
    }
    return found;
}

LOOP static size_t find_changes(const struct block *block, const uint8_t *plain, size_t most,
                                uint32_t *positions)
{
    switch (block->element.width) {
    case 1:
        return find_changes_of_width(block, 1, plain, most, positions);
    case 2:
        return find_changes_of_width(block, 2, plain, most, positions);
    case 4:
        return find_changes_of_width(block, 4, plain, most, positions);
    default:
        return find_changes_of_width(block, 8, plain, most, positions);
    }
}

LOOP static void deal(const uint8_t *bytes, const uint8_t *groups, size_t count, uint8_t **runs)
{
    uint8_t *next[FORMAT_GROUPS];

    memcpy(next, runs, sizeof next);
    for (size_t at = 0; at < count; at += LANES) {
        uint64_t live = lanes(count - at);
        __m512i values = _mm512_maskz_loadu_epi8(live, bytes + at);
        __m512i owners = _mm512_mask_loadu_epi8(_mm512_set1_epi8(-1), live, groups + at);

#pragma GCC unroll 8
        for (int group = 0; group < FORMAT_GROUPS; group++) {
            uint64_t own = _mm512_cmpeq_epi8_mask(owners, _mm512_set1_epi8((char)group));

            next[group] += pack(next[group], own, values);
        }
    }
    memcpy(runs, next, sizeof next);
}

LOOP static void collect(const uint8_t **runs, const uint8_t *groups, size_t count, uint8_t *bytes)
{
    const uint8_t *next[FORMAT_GROUPS];

    memcpy(next, runs, sizeof next);
    for (size_t at = 0; at < count; at += LANES) {
        uint64_t live = lanes(count - at);
        __m512i values = _mm512_setzero_si512();
        __m512i owners = _mm512_mask_loadu_epi8(_mm512_set1_epi8(-1), live, groups + at);

#pragma GCC unroll 8
        for (int group = 0; group < FORMAT_GROUPS; group++) {
            uint64_t own = _mm512_cmpeq_epi8_mask(owners, _mm512_set1_epi8((char)group));

            values = _mm512_mask_expand_epi8(values, own, _mm512_loadu_si512(next[group]));
            next[group] += __builtin_popcountll(own);
        }
        _mm512_mask_storeu_epi8(bytes + at, live, values);
    }
    memcpy(runs, next, sizeof next);
}

LOOP static size_t escape(uint8_t *low, const uint8_t *high, size_t count, uint8_t *escaped_low,
                          uint8_t *escaped_high)
{
    const __m512i mark = _mm512_set1_epi8((char)FORMAT_ESCAPE);
    size_t escaped = 0;

    for (size_t at = 0; at < count; at += LANES) {
        uint64_t live = lanes(count - at);
        __m512i lows = _mm512_maskz_loadu_epi8(live, low + at);
        __m512i highs = _mm512_maskz_loadu_epi8(live, high + at);
        uint64_t large = _mm512_test_epi8_mask(highs, highs) | _mm512_cmpeq_epi8_mask(lows, mark);

        pack(escaped_low + escaped, large, lows);
        escaped += pack(escaped_high + escaped, large, highs);
        _mm512_mask_storeu_epi8(low + at, large, mark);
    }
    return escaped;
}

LOOP static size_t unescape(const uint8_t *escaped_low, const uint8_t *escaped_high, size_t count,
                            uint8_t *low, uint8_t *high)
{
    const __m512i mark = _mm512_set1_epi8((char)FORMAT_ESCAPE);
    size_t escaped = 0;

    for (size_t at = 0; at < count; at += LANES) {
        uint64_t live = lanes(count - at);
        __m512i symbols = _mm512_maskz_loadu_epi8(live, low + at);
        uint64_t large = _mm512_cmpeq_epi8_mask(symbols, mark);
        __m512i lows = _mm512_loadu_si512(escaped_low + escaped);
        __m512i highs = _mm512_loadu_si512(escaped_high + escaped);

        _mm512_mask_storeu_epi8(low + at, live, _mm512_mask_expand_epi8(symbols, large, lows));
        _mm512_mask_storeu_epi8(high + at, live, _mm512_maskz_expand_epi8(large, highs));
        escaped += (size_t)__builtin_popcountll(large);
    }
    return escaped;
}

LOOP static size_t drop_zeros(const uint8_t *bytes, size_t count, uint8_t *bitmap, uint8_t *others)
{
    size_t kept = 0;

    for (size_t at = 0; at < count; at += LANES) {
        __m512i values = _mm512_maskz_loadu_epi8(lanes(count - at), bytes + at);
        uint64_t bits = _mm512_test_epi8_mask(values, values);

        endian_store_u64le(bitmap + at / 8, bits);
        kept += pack(others + kept, bits, values);
    }
    return kept;
}

LOOP static size_t restore_zeros(const uint8_t *bitmap, const uint8_t *others, size_t count,
                                 uint8_t *bytes)
{
    size_t kept = 0;

    for (size_t at = 0; at < count; at += LANES) {
        uint64_t live = lanes(count - at), bits = endian_load_u64le(bitmap + at / 8) & live;

        _mm512_mask_storeu_epi8(bytes + at, live,
                                _mm512_maskz_expand_epi8(bits, _mm512_loadu_si512(others + kept)));
        kept += (size_t)__builtin_popcountll(bits);
    }
    return kept;
}

const struct kernels *kernels_avx512(void)
{
    static const struct kernels kernels = {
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
    bool supported = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                     __builtin_cpu_supports("avx512vbmi") &&
                     __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("bmi2");

    return supported ? &kernels : NULL;
}

#else

const struct kernels *kernels_avx512(void)
{
    return NULL;
}

#endif
