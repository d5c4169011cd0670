/* The two sets of cast kernels. Each reads a value as F32 and writes it from there. */
#ifndef RESHARD_CAST_KERNELS_H
#define RESHARD_CAST_KERNELS_H

#include "reshard/cast.h"

enum cast_type { CAST_f64, CAST_f32, CAST_f16, CAST_bf16, CAST_wide, CAST_TYPE_COUNT };

/* Bytes per element. `wide` is BF16 in the high half of four bytes. */
enum { SIZE_f64 = 8, SIZE_f32 = 4, SIZE_f16 = 2, SIZE_bf16 = 2, SIZE_wide = 4 };

/* Every conversion that goes through F32. Narrowing `wide` to BF16 only moves bits. */
// clang-format off
#define CAST_PAIRS(X)                                                                              \
    X(f64, f32)  X(f64, f16)  X(f64, bf16)                                                         \
    X(f32, f64)  X(f32, f16)  X(f32, bf16)                                                         \
    X(f16, f64)  X(f16, f32)  X(f16, bf16)                                                         \
    X(bf16, f64) X(bf16, f32) X(bf16, f16)                                                         \
    X(wide, f64) X(wide, f32) X(wide, f16)
// clang-format on

cast_kernel *cast_portable_kernel(enum cast_type from, enum cast_type to);
/* NULL if this processor has no AVX2 and F16C, or the pair has no such kernel. */
cast_kernel *cast_avx2_kernel(enum cast_type from, enum cast_type to);
/* Whether this processor has AVX2 and F16C. It exists only on x86-64. */
bool cast_avx2_is_supported(void);

#endif
