#include "reshard/sparse.h"

#include <string.h>

#include "base/checked.h"
#include "base/endian.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

enum { LINE = 64, BATCH_LINES = 64, BATCH_SIZE = BATCH_LINES * LINE };

unsigned sparse_width(uint64_t number)
{
    return number > UINT32_MAX ? 8 : number > UINT16_MAX ? 4 : number > UINT8_MAX ? 2 : 1;
}

/* Bit n is set if byte n differs. */
INLINE uint64_t compare_bytes(const uint8_t *a, const uint8_t *b, size_t size)
{
    uint64_t differing = 0;

    for (size_t i = 0; i < size; i++)
        differing |= (uint64_t)(a[i] != b[i]) << i;
    return differing;
}

INLINE uint64_t compare_line(const uint8_t *a, const uint8_t *b)
{
#ifdef __SSE2__
    uint64_t equal = 0;

#pragma GCC unroll 4
    for (unsigned i = 0; i < LINE; i += sizeof(__m128i)) {
        __m128i same = _mm_cmpeq_epi8(_mm_loadu_si128((const void *)(a + i)),
                                      _mm_loadu_si128((const void *)(b + i)));

        equal |= (uint64_t)(unsigned)_mm_movemask_epi8(same) << i;
    }
    return ~equal;
#else
    return memcmp(a, b, LINE) == 0 ? 0 : compare_bytes(a, b, LINE);
#endif
}

/* The lines that differ among some neighbours. */
struct differing_lines {
    uint64_t bytes[BATCH_LINES]; /* As compare_bytes gives them. */
    uint16_t starts[BATCH_LINES];
    size_t count;
};

/* The processor cannot predict whether a line differs, so this does not branch on it. */
INLINE void find_lines(const uint8_t *before, const uint8_t *now, size_t size,
                       struct differing_lines *out)
{
    size_t count = 0;

    for (size_t line = 0; line < size; line += LINE) {
        uint64_t bytes = size - line >= LINE
                             ? compare_line(before + line, now + line)
                             : compare_bytes(before + line, now + line, size - line);

        out->bytes[count] = bytes;
        out->starts[count] = (uint16_t)line;
        count += bytes != 0;
    }
    out->count = count;
}

/* `width` is a constant at each call, which turns the divisions and copies into single steps. */
INLINE size_t scan_elements(struct sparse_scan *scan, unsigned width, uint64_t offset,
                            const uint8_t *before, const uint8_t *now, size_t size,
                            uint8_t *records)
{
    const uint64_t element_bits = (UINT64_C(1) << width) - 1;
    struct sparse_scan state = *scan;
    struct differing_lines lines;
    uint8_t *out = records;

    for (size_t batch = 0; batch < size; batch += BATCH_SIZE) {
        find_lines(before + batch, now + batch, min_u64(size - batch, BATCH_SIZE), &lines);
        for (size_t i = 0; i < lines.count; i++) {
            size_t line = batch + lines.starts[i];

            for (uint64_t differing = lines.bytes[i]; differing;) {
                unsigned at = (unsigned)__builtin_ctzll(differing) / width * width;
                uint64_t index = (offset + line + at) / width;
                uint64_t gap = index - state.last_index;

                endian_store_u64le(out, gap);
                memcpy(out + state.gap_size, now + line + at, width);
                out += state.gap_size + width;
                state.last_index = index;
                state.gap_bits |= gap;
                state.count++;
                differing &= ~(element_bits << at);
            }
        }
    }
    *scan = state;
    return (size_t)(out - records);
}

size_t sparse_scan(struct sparse_scan *scan, uint64_t offset, const uint8_t *before,
                   const uint8_t *now, size_t size, uint8_t *records)
{
    switch (scan->element_size) {
    case 1:
        return scan_elements(scan, 1, offset, before, now, size, records);
    case 2:
        return scan_elements(scan, 2, offset, before, now, size, records);
    case 4:
        return scan_elements(scan, 4, offset, before, now, size, records);
    default:
        return scan_elements(scan, 8, offset, before, now, size, records);
    }
}

INLINE void pick(const uint8_t *in, size_t stride, unsigned width, size_t count, uint8_t *out)
{
    for (size_t i = 0; i < count; i++)
        memmove(out + i * width, in + i * stride, width);
}

void sparse_pick(const uint8_t *in, size_t stride, unsigned width, size_t count, uint8_t *out)
{
    switch (width) {
    case 1:
        pick(in, stride, 1, count, out);
        break;
    case 2:
        pick(in, stride, 2, count, out);
        break;
    case 4:
        pick(in, stride, 4, count, out);
        break;
    default:
        pick(in, stride, 8, count, out);
    }
}
