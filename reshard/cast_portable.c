/* Values travel as the bits of an F32, so that no load or store quietens a signalling NaN. */
#include <string.h>

#include "base/endian.h"
#include "reshard/cast_kernels.h"

#define F32_SIGN 0x80000000U
#define F32_INFINITY 0x7f800000U
#define F32_QUIET 0x00400000U
#define F16_INFINITY 0x7c00U
#define F16_QUIET 0x0200U
#define F16_MANTISSA 0x03ffU
#define BF16_NAN 0x7fc0U

enum {
    F32_MANTISSA_BITS = 23,
    F16_DROPPED_BITS = 13,
    BIAS_GAP = 127 - 15,
};

static inline uint32_t load_u16(const uint8_t *in)
{
    return (uint32_t)in[0] | (uint32_t)in[1] << 8;
}

static inline void store_u16(uint8_t *out, uint32_t bits)
{
    out[0] = (uint8_t)bits;
    out[1] = (uint8_t)(bits >> 8);
}

static inline uint32_t bits_of(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline uint32_t shift_to_nearest_even(uint32_t bits, unsigned count)
{
    return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

static inline uint32_t load_f64(const uint8_t *in)
{
    double value;

    memcpy(&value, in, sizeof value);
    return bits_of((float)value);
}

static inline uint32_t load_f32(const uint8_t *in)
{
    return endian_load_u32le(in);
}

static inline uint32_t load_f16(const uint8_t *in)
{
    uint32_t sign = load_u16(in) << 16 & F32_SIGN, magnitude = load_u16(in) & 0x7fffU;
    uint32_t moved = magnitude << F16_DROPPED_BITS;

    if (magnitude >= F16_INFINITY)
        return sign | F32_INFINITY | moved | (magnitude > F16_INFINITY ? F32_QUIET : 0);
    if (magnitude <= F16_MANTISSA)
        return sign | bits_of((float)magnitude * 0x1p-24F);
    return sign | (moved + (BIAS_GAP << F32_MANTISSA_BITS));
}

static inline uint32_t load_bf16(const uint8_t *in)
{
    return load_u16(in) << 16;
}

static inline uint32_t load_wide(const uint8_t *in)
{
    return load_bf16(in + 2);
}

static inline void store_f64(uint8_t *out, uint32_t bits)
{
    float narrow;
    double value;

    memcpy(&narrow, &bits, sizeof narrow);
    value = narrow;
    memcpy(out, &value, sizeof value);
}

static inline void store_f32(uint8_t *out, uint32_t bits)
{
    endian_store_u32le(out, bits);
}

static inline uint32_t f16_magnitude(uint32_t magnitude)
{
    const uint32_t implicit_one = 1U << F32_MANTISSA_BITS;
    uint32_t exponent = magnitude >> F32_MANTISSA_BITS, rounded;

    if (magnitude > F32_INFINITY)
        return F16_INFINITY | F16_QUIET | (magnitude >> F16_DROPPED_BITS & F16_MANTISSA);
    if (exponent <= BIAS_GAP) {
        /* A subnormal loses one more bit for each step that its exponent is too low. */
        unsigned dropped = F16_DROPPED_BITS + 1 + BIAS_GAP - exponent;

        if (dropped > F32_MANTISSA_BITS + 1)
            return 0;
        return shift_to_nearest_even((magnitude & (implicit_one - 1)) | implicit_one, dropped);
    }
    rounded = shift_to_nearest_even(magnitude - BIAS_GAP * implicit_one, F16_DROPPED_BITS);
    return rounded < F16_INFINITY ? rounded : F16_INFINITY;
}

static inline void store_f16(uint8_t *out, uint32_t bits)
{
    store_u16(out, (bits & F32_SIGN) >> 16 | f16_magnitude(bits & ~F32_SIGN));
}

static inline void store_bf16(uint8_t *out, uint32_t bits)
{
    store_u16(out, (bits & ~F32_SIGN) > F32_INFINITY ? BF16_NAN : shift_to_nearest_even(bits, 16));
}

#define DEFINE_KERNEL(from, to)                                                                    \
    static void from##_to_##to(const uint8_t *in, uint8_t *out, size_t count)                      \
    {                                                                                              \
        for (size_t i = 0; i < count; i++)                                                         \
            store_##to(out + i * SIZE_##to, load_##from(in + i * SIZE_##from));                    \
    }
CAST_PAIRS(DEFINE_KERNEL)

static void wide_to_bf16(const uint8_t *in, uint8_t *out, size_t count)
{
    for (size_t i = 0; i < count; i++)
        memcpy(out + i * SIZE_bf16, in + i * SIZE_wide + 2, SIZE_bf16);
}

#define LIST_KERNEL(from, to) [CAST_##from][CAST_##to] = from##_to_##to,

cast_kernel *cast_portable_kernel(enum cast_type from, enum cast_type to)
{
    static cast_kernel *const kernels[CAST_TYPE_COUNT][CAST_TYPE_COUNT] = {
        CAST_PAIRS(LIST_KERNEL) LIST_KERNEL(wide, bf16)};

    return kernels[from][to];
}
