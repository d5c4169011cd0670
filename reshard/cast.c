#include "reshard/cast.h"

#include <assert.h>

#include "base/tensor.h"
#include "reshard/cast_kernels.h"

static enum cast_type type_of(enum dtype dtype, uint32_t flags)
{
    assert(dtype_is_castable(dtype));
    if (dtype == DTYPE_BF16)
        return flags & TENSOR_WIDE_BF16 ? CAST_wide : CAST_bf16;
    return dtype == DTYPE_F64 ? CAST_f64 : dtype == DTYPE_F32 ? CAST_f32 : CAST_f16;
}

struct cast cast_choose_portable(enum dtype from, uint32_t flags, enum dtype to)
{
    bool wide = from == DTYPE_BF16 && (flags & TENSOR_WIDE_BF16);

    if (from == to && !wide)
        return (struct cast){0};
    return (struct cast){.run = cast_portable_kernel(type_of(from, flags), type_of(to, 0)),
                         .in_size = wide ? SIZE_wide : dtype_bits(from) / 8,
                         .out_size = dtype_bits(to) / 8};
}

struct cast cast_choose(enum dtype from, uint32_t flags, enum dtype to)
{
    struct cast cast = cast_choose_portable(from, flags, to);
    cast_kernel *faster = cast.run ? cast_avx2_kernel(type_of(from, flags), type_of(to, 0)) : NULL;

    if (faster)
        cast.run = faster;
    return cast;
}
