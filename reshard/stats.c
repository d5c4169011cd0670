#include "reshard/stats.h"

#include <float.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "base/checked.h"
#include "reshard/stats_kernels.h"

_Static_assert(LDBL_MAX_EXP >= 4 * DBL_MAX_EXP, "a long double must hold any sum of squares");

/* Which bit patterns of a small type are no finite numbers. */
enum special_values { SPECIAL_NONE, SPECIAL_IEEE, SPECIAL_ALL_ONES, SPECIAL_MINUS_ZERO };

static const struct small_float {
    unsigned exponent_bits, mantissa_bits;
    int bias;
    enum special_values special;
} SMALL_FLOATS[DTYPE_COUNT] = {
    [DTYPE_F16] = {5, 10, 15, SPECIAL_IEEE},
    [DTYPE_F8_E5M2] = {5, 2, 15, SPECIAL_IEEE},
    [DTYPE_F8_E4M3] = {4, 3, 7, SPECIAL_ALL_ONES},
    [DTYPE_F8_E5M2FNUZ] = {5, 2, 16, SPECIAL_MINUS_ZERO},
    [DTYPE_F8_E4M3FNUZ] = {4, 3, 8, SPECIAL_MINUS_ZERO},
    [DTYPE_F6_E2M3] = {2, 3, 1, SPECIAL_NONE},
    [DTYPE_F6_E3M2] = {3, 2, 3, SPECIAL_NONE},
    [DTYPE_F4] = {2, 1, 1, SPECIAL_NONE},
};

static float decode_small(const struct small_float *type, unsigned code)
{
    unsigned sign = 1u << (type->exponent_bits + type->mantissa_bits), magnitude = code % sign;
    unsigned one = 1u << type->mantissa_bits, exponent = magnitude / one, mantissa = code % one;
    float value = ldexpf((float)(exponent ? one + mantissa : mantissa),
                         (int)(exponent ? exponent : 1) - type->bias - (int)type->mantissa_bits);

    if (type->special == SPECIAL_IEEE && magnitude >= sign - one)
        value = mantissa ? NAN : INFINITY;
    if ((type->special == SPECIAL_ALL_ONES && magnitude == sign - 1) ||
        (type->special == SPECIAL_MINUS_ZERO && code == sign))
        value = NAN;
    return code & sign ? -value : value;
}

/* In HiFloat8, a prefix after the sign says how many of the other bits are the exponent. That has
 * a sign of its own, and its leading 1 is not stored. */
static float decode_hif8(unsigned code)
{
    unsigned rest = code & 0x7f;
    unsigned width = rest >= 0x20 ? rest / 0x20 + 1 : rest / 0x10;
    unsigned mantissa_bits = width > 2 ? 5 - width : 3, one = 1u << mantissa_bits;
    unsigned lead = (1u << width) / 2, field = rest >> mantissa_bits;
    int exponent = width ? (int)(lead + field % lead) * (field & lead ? -1 : 1) : 0;
    float value = ldexpf((float)(one + rest % one), exponent - (int)mantissa_bits);

    if (rest == 0)
        return code ? NAN : 0;
    if (rest < 8)
        value = ldexpf(1, (int)rest - 23);
    if (rest == 0x6f)
        value = INFINITY;
    return code & 0x80 ? -value : value;
}

/* The value of every bit pattern of F16, and of the floating-point types of a byte or less. */
static float half_values[1 << 16], byte_values[DTYPE_COUNT][1 << 8];

static void fill_values(void)
{
    for (unsigned code = 0; code < COUNT_OF(half_values); code++)
        half_values[code] = decode_small(&SMALL_FLOATS[DTYPE_F16], code);
    for (unsigned code = 0; code < COUNT_OF(byte_values[0]); code++) {
        for (enum dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
            if (SMALL_FLOATS[dtype].exponent_bits)
                byte_values[dtype][code] = decode_small(&SMALL_FLOATS[dtype], code);
        }
        byte_values[DTYPE_F8_E8M0][code] = code == 0xff ? NAN : ldexpf(1, (int)code - 127);
        byte_values[DTYPE_HIF8][code] = decode_hif8(code);
    }
}

static void prepare_values(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, fill_values);
}

static bool is_integer(enum dtype dtype)
{
    return dtype >= DTYPE_BOOL && dtype <= DTYPE_I64;
}

bool stats_apply_to(const struct tensor *tensor)
{
    return !is_integer(tensor->dtype) && tensor->dtype != DTYPE_STR && !tensor_is_opaque(tensor);
}

/* The bits of number `index`. Those of less than a byte are packed from the lowest bit up. */
static inline uint64_t load_code(const uint8_t *data, size_t index, unsigned bits)
{
    const uint8_t *at = data + index * bits / 8;
    unsigned shift = index * bits % 8;
    uint64_t code = at[0];

    if (bits < 8)
        return (code | (shift + bits > 8 ? (uint64_t)at[1] << 8 : 0)) >> shift & ((1u << bits) - 1);
    if (bits >= 16)
        code |= (uint64_t)at[1] << 8;
    for (unsigned i = 2; i < bits / 8; i++)
        code |= (uint64_t)at[i] << 8 * i;
    return code;
}

/* The x87 unit is very slow on NaN and infinity, so those never reach a long double. */
struct number {
    long double finite;
    bool nan, inf;
};

static inline struct number decode(enum dtype dtype, unsigned bits, uint64_t code)
{
    uint32_t word = (uint32_t)(dtype == DTYPE_BF16 ? code << 16 : code);
    uint64_t sign = UINT64_C(1) << (bits - 1);
    double value;
    float single;

    if (dtype == DTYPE_I8 || dtype == DTYPE_I16 || dtype == DTYPE_I32 || dtype == DTYPE_I64)
        return (struct number){.finite = (long double)(code & ~sign) - (long double)(code & sign)};
    if (is_integer(dtype))
        return (struct number){.finite = (long double)code};
    memcpy(&single, &word, sizeof single);
    memcpy(&value, &code, sizeof value);
    if (bits < 64)
        value = dtype == DTYPE_F16 ? half_values[code]
                : bits > 8         ? single
                                   : byte_values[dtype][code];
    return (struct number){isfinite(value) ? value : 0, isnan(value), isinf(value)};
}

/* An element is one number, or two for a complex type. */
struct element_form {
    enum dtype dtype;
    unsigned bits, numbers;
};

static struct element_form form_of(enum dtype dtype)
{
    if (dtype == DTYPE_C64 || dtype == DTYPE_C128)
        return (struct element_form){dtype == DTYPE_C64 ? DTYPE_F32 : DTYPE_F64,
                                     dtype_bits(dtype) / 2, 2};
    return (struct element_form){dtype, dtype_bits(dtype), 1};
}

/* Adds the elements of `a` or, if there is a `b`, the differences. Returns how many it added. */
static inline __attribute__((always_inline)) uint64_t add_elements(struct stats *stats,
                                                                   struct element_form form,
                                                                   const uint8_t *a,
                                                                   const uint8_t *b, size_t size)
{
    long double squares = 0, largest = 0;
    uint64_t added = 0;

    prepare_values();
    for (size_t i = 0; i < size * 8 / form.bits; i += form.numbers) {
        bool counts = !b, nan = false, inf = false;
        long double square = 0;

        for (size_t j = i; j < i + form.numbers; j++) {
            uint64_t ours = load_code(a, j, form.bits), theirs = b ? load_code(b, j, form.bits) : 0;
            struct number x = decode(form.dtype, form.bits, ours);
            struct number y = b ? decode(form.dtype, form.bits, theirs) : (struct number){0};

            counts |= ours != theirs;
            nan |= x.nan || y.nan;
            inf |= x.inf || y.inf;
            square += (x.finite - y.finite) * (x.finite - y.finite);
        }
        added += counts;
        stats->nan += counts && nan;
        stats->inf += counts && inf && !nan;
        if (!nan && !inf) {
            squares += square;
            largest = square > largest ? square : largest;
        }
    }
    stats->squares += squares;
    stats->max_abs = fmaxl(stats->max_abs, sqrtl(largest));
    return added;
}

/* Counting each bit pattern is several times as fast as adding each element. */
static void add_codes(struct stats *stats, enum dtype dtype, const uint8_t *data, size_t size)
{
    unsigned bits = dtype_bits(dtype);
    uint64_t bytes[1 << 8] = {0}, codes[1 << 8] = {0};

    prepare_values();
    for (size_t i = 0; bits == 6 && i < size * 8 / 6; i++)
        codes[load_code(data, i, 6)]++;
    for (size_t i = 0; bits != 6 && i < size; i++)
        bytes[data[i]]++;
    for (unsigned byte = 0; byte < COUNT_OF(bytes); byte++) {
        for (unsigned shift = 0; shift < 8; shift += bits)
            codes[(byte >> shift) % (1u << bits)] += bytes[byte];
    }
    for (unsigned code = 0; code < 1u << bits; code++) {
        struct number number = decode(dtype, bits, code);

        stats->nan += number.nan * codes[code];
        stats->inf += number.inf * codes[code];
        stats->squares += number.finite * number.finite * (long double)codes[code];
        if (codes[code])
            stats->max_abs = fmaxl(stats->max_abs, fabsl(number.finite));
    }
}

void stats_add_portable(struct stats *stats, enum dtype dtype, const uint8_t *data, size_t size)
{
    if (dtype_bits(dtype) > 8)
        add_elements(stats, form_of(dtype), data, NULL, size);
    else if (size > 0)
        add_codes(stats, dtype, data, size);
}

void stats_add(struct stats *stats, enum dtype dtype, const uint8_t *data, size_t size)
{
    stats_kernel *kernel = stats_avx2_kernel(dtype);

    for (; kernel && size >= STATS_BLOCK; data += STATS_BLOCK, size -= STATS_BLOCK) {
        if (!kernel(stats, data))
            stats_add_portable(stats, dtype, data, STATS_BLOCK);
    }
    stats_add_portable(stats, dtype, data, size);
}

uint64_t stats_add_difference(struct stats *stats, const struct tensor *type, const uint8_t *a,
                              const uint8_t *b, size_t size)
{
    struct element_form form = form_of(type->dtype);

    if (memcmp(a, b, size) == 0)
        return 0;
    /* The compiler makes a faster loop for each form that it knows. */
    if (type->dtype == DTYPE_BF16)
        return add_elements(stats, (struct element_form){DTYPE_BF16, 16, 1}, a, b, size);
    if (type->dtype == DTYPE_F16)
        return add_elements(stats, (struct element_form){DTYPE_F16, 16, 1}, a, b, size);
    if (type->dtype == DTYPE_F32)
        return add_elements(stats, (struct element_form){DTYPE_F32, 32, 1}, a, b, size);
    if (type->flags & TENSOR_INT4)
        form.bits = 4;
    return add_elements(stats, form, a, b, size);
}

double stats_max_abs(const struct stats *stats)
{
    return (double)fminl(stats->max_abs, DBL_MAX);
}

double stats_norm(const struct stats *stats)
{
    return (double)fminl(sqrtl(stats->squares), DBL_MAX);
}
