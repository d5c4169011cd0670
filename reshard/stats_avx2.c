/* The kernels work on magnitudes as integers, which sort as the numbers do: the finite ones, then
 * infinity, then every NaN. */
#include "reshard/stats_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#include "reshard/cast_kernels.h"

#define AVX2 __attribute__((target("avx2,f16c,fma")))
#define INLINE AVX2 static inline __attribute__((always_inline))

enum { HALF_INF = 0x7c00, BF16_INF = 0x7f80, F32_INF = 0x7f800000 };

/* What a kernel has seen, by lane. */
struct lanes {
    __m256i largest, special, nan;
    __m256d low, high; /* Sums of squares. */
};

/* The processor's own prefetch stops at the end of each page. */
INLINE __m256i load(const uint8_t *in)
{
    __builtin_prefetch(in + STATS_BLOCK);
    return _mm256_loadu_si256((const void *)in);
}

/* The counts of a block fit 16 bits, so those of wider lanes add up as 16-bit lanes too. */
INLINE uint64_t sum_counts(__m256i counts)
{
    __m256i pairs = _mm256_madd_epi16(counts, _mm256_set1_epi16(1));
    __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));

    sum = _mm_hadd_epi32(sum, sum);
    return (uint64_t)_mm_cvtsi128_si32(_mm_hadd_epi32(sum, sum));
}

INLINE double largest_double(__m256d values)
{
    __m128d pair = _mm_max_pd(_mm256_castpd256_pd128(values), _mm256_extractf128_pd(values, 1));

    return _mm_cvtsd_f64(_mm_max_sd(pair, _mm_unpackhi_pd(pair, pair)));
}

INLINE __m256d low_doubles(__m256 values)
{
    return _mm256_cvtps_pd(_mm256_castps256_ps128(values));
}

INLINE __m256d high_doubles(__m256 values)
{
    return _mm256_cvtps_pd(_mm256_extractf128_ps(values, 1));
}

INLINE double largest_float(__m256 values)
{
    return largest_double(_mm256_max_pd(low_doubles(values), high_doubles(values)));
}

/* The lanes hold the elements divided by `scale`. */
INLINE bool finish(struct stats *stats, const struct lanes *lanes, double largest, double scale)
{
    __m256d sums = _mm256_add_pd(lanes->low, lanes->high);
    uint64_t nan = sum_counts(lanes->nan);

    stats->nan += nan;
    stats->inf += sum_counts(lanes->special) - nan;
    stats->squares += (sums[0] + sums[1] + sums[2] + sums[3]) * scale * scale;
    if (largest * scale > stats->max_abs)
        stats->max_abs = largest * scale;
    return true;
}

/* Takes eight F32, whose squares always fit a double. */
INLINE void add_floats(struct lanes *lanes, __m256i bits)
{
    __m256i magnitude = _mm256_and_si256(bits, _mm256_set1_epi32(INT32_MAX));
    __m256i special = _mm256_cmpgt_epi32(magnitude, _mm256_set1_epi32(F32_INF - 1));
    __m256i finite = _mm256_andnot_si256(special, magnitude);
    __m256d low = low_doubles((__m256)finite), high = high_doubles((__m256)finite);

    lanes->special = _mm256_sub_epi32(lanes->special, special);
    lanes->nan =
        _mm256_sub_epi32(lanes->nan, _mm256_cmpgt_epi32(magnitude, _mm256_set1_epi32(F32_INF)));
    lanes->largest = _mm256_max_epi32(lanes->largest, finite);
    lanes->low = _mm256_fmadd_pd(low, low, lanes->low);
    lanes->high = _mm256_fmadd_pd(high, high, lanes->high);
}

AVX2 static bool add_f32(struct stats *stats, const uint8_t *block)
{
    struct lanes lanes = {0};

    for (size_t at = 0; at < STATS_BLOCK; at += sizeof(__m256i))
        add_floats(&lanes, load(block + at));
    return finish(stats, &lanes, largest_float((__m256)lanes.largest), 1);
}

AVX2 static bool add_f64(struct stats *stats, const uint8_t *block)
{
    const __m256i infinity = _mm256_set1_epi64x(INT64_C(0x7ff) << 52);
    struct lanes lanes = {0};
    __m256d most = {0};

    for (size_t at = 0; at < STATS_BLOCK; at += sizeof(__m256i)) {
        __m256i magnitude = load(block + at) & _mm256_set1_epi64x(INT64_MAX);
        __m256i special = _mm256_cmpgt_epi64(magnitude, infinity - 1);
        __m256d finite = (__m256d)_mm256_andnot_si256(special, magnitude);

        lanes.special -= special;
        lanes.nan -= _mm256_cmpgt_epi64(magnitude, infinity);
        most = _mm256_max_pd(most, finite);
        lanes.low = _mm256_fmadd_pd(finite, finite, lanes.low);
    }
    double largest = largest_double(most);

    return (largest == 0 || (largest > 0x1p-450 && largest < 0x1p450)) &&
           finish(stats, &lanes, largest, 1);
}

/* The magnitudes of 16 elements: as BF16 for that type, and else as F16. E4M3 becomes F16 by a
 * shift that leaves its exponent's bias wrong, which the kernel's scale makes up for. */
INLINE __m256i load_narrow(enum dtype dtype, const uint8_t *in)
{
    if (dtype == DTYPE_F16 || dtype == DTYPE_BF16)
        return _mm256_and_si256(load(in), _mm256_set1_epi16(INT16_MAX));

    __m256i bytes = _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)in));
    __m256i magnitude = _mm256_and_si256(bytes, _mm256_set1_epi16(0x7f));
    __m256i nan = dtype == DTYPE_F8_E4M3 ? _mm256_cmpeq_epi16(magnitude, _mm256_set1_epi16(0x7f))
                                         : _mm256_cmpeq_epi16(bytes, _mm256_set1_epi16(0x80));

    if (dtype == DTYPE_F8_E5M2)
        return _mm256_slli_epi16(magnitude, 8);
    return _mm256_srli_epi16(_mm256_or_si256(_mm256_slli_epi16(magnitude, 8), nan), 1);
}

/* Eight of those 16 as F32, in no particular order. */
INLINE __m256 widen(enum dtype dtype, __m256i narrow, bool second)
{
    if (dtype == DTYPE_BF16)
        return (__m256)(second ? _mm256_and_si256(narrow, _mm256_set1_epi32(-0x10000))
                               : _mm256_slli_epi32(narrow, 16));
    return _mm256_cvtph_ps(second ? _mm256_extracti128_si256(narrow, 1)
                                  : _mm256_castsi256_si128(narrow));
}

/* The square of such an element is exact in F32. Only a few are summed there, and then moved to a
 * double, so rounding does not build up. */
INLINE bool add_narrow(struct stats *stats, const uint8_t *block, enum dtype dtype, double scale)
{
    enum { TERMS = 8 };
    const size_t step = dtype == DTYPE_F16 || dtype == DTYPE_BF16 ? 32 : 16;
    const short infinity = dtype == DTYPE_BF16 ? BF16_INF : HALF_INF;
    struct lanes lanes = {0};

    for (const uint8_t *in = block; in < block + STATS_BLOCK;) {
        __m256 first = {0}, second = {0};

#pragma GCC unroll 8
        for (int term = 0; term < TERMS; term++, in += step) {
            __m256i magnitude = load_narrow(dtype, in);
            __m256i special =
                _mm256_cmpgt_epi16(magnitude, _mm256_set1_epi16((short)(infinity - 1)));
            __m256i finite = _mm256_andnot_si256(special, magnitude);
            __m256 a = widen(dtype, finite, false), b = widen(dtype, finite, true);

            lanes.special = _mm256_sub_epi16(lanes.special, special);
            lanes.nan = _mm256_sub_epi16(
                lanes.nan, _mm256_cmpgt_epi16(magnitude, _mm256_set1_epi16(infinity)));
            lanes.largest = _mm256_max_epi16(lanes.largest, finite);
            first = _mm256_fmadd_ps(a, a, first);
            second = _mm256_fmadd_ps(b, b, second);
        }
        lanes.low += low_doubles(first + second);
        lanes.high += high_doubles(first + second);
    }
    double largest = largest_float(
        _mm256_max_ps(widen(dtype, lanes.largest, false), widen(dtype, lanes.largest, true)));

    /* Only BF16 reaches past these, where squares would overflow F32 or vanish in it. */
    return (largest == 0 || (largest > 0x1p-45 && largest < 0x1p60)) &&
           finish(stats, &lanes, largest, scale);
}

AVX2 static bool add_bf16(struct stats *stats, const uint8_t *block)
{
    struct lanes lanes = {0};

    if (add_narrow(stats, block, DTYPE_BF16, 1))
        return true;
    for (size_t at = 0; at < STATS_BLOCK; at += sizeof(__m256i)) {
        add_floats(&lanes, (__m256i)widen(DTYPE_BF16, load(block + at), false));
        add_floats(&lanes, (__m256i)widen(DTYPE_BF16, load(block + at), true));
    }
    return finish(stats, &lanes, largest_float((__m256)lanes.largest), 1);
}

AVX2 static bool add_f16(struct stats *stats, const uint8_t *block)
{
    return add_narrow(stats, block, DTYPE_F16, 1);
}

AVX2 static bool add_e5m2(struct stats *stats, const uint8_t *block)
{
    return add_narrow(stats, block, DTYPE_F8_E5M2, 1);
}

AVX2 static bool add_e4m3(struct stats *stats, const uint8_t *block)
{
    return add_narrow(stats, block, DTYPE_F8_E4M3, 256);
}

AVX2 static bool add_e4m3fnuz(struct stats *stats, const uint8_t *block)
{
    return add_narrow(stats, block, DTYPE_F8_E4M3FNUZ, 128);
}

stats_kernel *stats_avx2_kernel(enum dtype dtype)
{
    static stats_kernel *const kernels[DTYPE_COUNT] = {
        [DTYPE_F64] = add_f64,
        [DTYPE_F32] = add_f32,
        [DTYPE_F16] = add_f16,
        [DTYPE_BF16] = add_bf16,
        [DTYPE_F8_E5M2] = add_e5m2,
        [DTYPE_F8_E4M3] = add_e4m3,
        [DTYPE_F8_E4M3FNUZ] = add_e4m3fnuz,
    };

    return cast_avx2_is_supported() && __builtin_cpu_supports("fma") ? kernels[dtype] : NULL;
}

#else

stats_kernel *stats_avx2_kernel(enum dtype dtype)
{
    (void)dtype;
    return NULL;
}

#endif
