#include "reshard/cast_kernels.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <immintrin.h>
#include <stdatomic.h>

#define AVX2 __attribute__((target("avx2,f16c")))

enum { LANES = 8 };

AVX2 static inline __m256 load_f64(const uint8_t *in)
{
    return _mm256_set_m128(_mm256_cvtpd_ps(_mm256_loadu_pd((const void *)(in + 32))),
                           _mm256_cvtpd_ps(_mm256_loadu_pd((const void *)in)));
}

AVX2 static inline __m256 load_f32(const uint8_t *in)
{
    return _mm256_loadu_ps((const void *)in);
}

AVX2 static inline __m256 load_f16(const uint8_t *in)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)in));
}

AVX2 static inline __m256 load_bf16(const uint8_t *in)
{
    __m256i halves = _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)in));

    return _mm256_castsi256_ps(_mm256_slli_epi32(halves, 16));
}

AVX2 static inline __m256 load_wide(const uint8_t *in)
{
    __m256i halves = _mm256_srli_epi32(_mm256_loadu_si256((const void *)in), 16);

    return _mm256_castsi256_ps(_mm256_slli_epi32(halves, 16));
}

AVX2 static inline void store_f64(uint8_t *out, __m256 values)
{
    _mm256_storeu_pd((void *)out, _mm256_cvtps_pd(_mm256_castps256_ps128(values)));
    _mm256_storeu_pd((void *)(out + 32), _mm256_cvtps_pd(_mm256_extractf128_ps(values, 1)));
}

AVX2 static inline void store_f32(uint8_t *out, __m256 values)
{
    _mm256_storeu_ps((void *)out, values);
}

AVX2 static inline void store_f16(uint8_t *out, __m256 values)
{
    _mm_storeu_si128((void *)out, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

AVX2 static inline void store_bf16(uint8_t *out, __m256 values)
{
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    __m256i raised = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd);
    __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
    __m256i result =
        _mm256_blendv_epi8(_mm256_srli_epi32(raised, 16), _mm256_set1_epi32(0x7fc0), is_nan);

    _mm_storeu_si128((void *)out, _mm_packus_epi32(_mm256_castsi256_si128(result),
                                                   _mm256_extracti128_si256(result, 1)));
}

#define DEFINE_KERNEL(from, to)                                                                    \
    AVX2 static void from##_to_##to(const uint8_t *in, uint8_t *out, size_t count)                 \
    {                                                                                              \
        for (; count >= LANES; count -= LANES) {                                                   \
            if (count * SIZE_##from > CAST_PREFETCH_BYTES)                                         \
                __builtin_prefetch(in + CAST_PREFETCH_BYTES);                                      \
            store_##to(out, load_##from(in));                                                      \
            in += LANES * SIZE_##from;                                                             \
            out += LANES * SIZE_##to;                                                              \
        }                                                                                          \
        if (count > 0)                                                                             \
            cast_portable_kernel(CAST_##from, CAST_##to)(in, out, count);                          \
    }
CAST_PAIRS(DEFINE_KERNEL)

/* The answer is kept because a virtual machine takes microseconds over each CPUID. */
bool cast_avx2_is_supported(void)
{
    enum { UNKNOWN, YES, NO };
    static atomic_int answer;
    unsigned eax, ebx, ecx, edx;

    if (answer == UNKNOWN) {
        bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);

        answer = f16c && __builtin_cpu_supports("avx2") ? YES : NO;
    }
    return answer == YES;
}

#define LIST_KERNEL(from, to) [CAST_##from][CAST_##to] = from##_to_##to,

cast_kernel *cast_avx2_kernel(enum cast_type from, enum cast_type to)
{
    static cast_kernel *const kernels[CAST_TYPE_COUNT][CAST_TYPE_COUNT] = {CAST_PAIRS(LIST_KERNEL)};

    return cast_avx2_is_supported() ? kernels[from][to] : NULL;
}

#else

cast_kernel *cast_avx2_kernel(enum cast_type from, enum cast_type to)
{
    (void)from;
    (void)to;
    return NULL;
}

#endif
