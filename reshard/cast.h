/* Conversions between F64, F32, F16 and BF16 that round to nearest even and give PyTorch's bits.
 *
 * As in PyTorch 2.13, F64 reaches the 16-bit types through F32, so it is rounded twice. A NaN stays
 * a NaN. PyTorch's own NaN bits depend on the processor and on the element's position; ours do not:
 * BF16 gets 0x7fc0, and the other types keep the sign and the high bits of the payload. */
#ifndef RESHARD_CAST_H
#define RESHARD_CAST_H

#include <stddef.h>
#include <stdint.h>

#include "base/dtype.h"

/* Rounding keeps the processor too busy to see its input coming, so it asks this far ahead. */
enum { CAST_PREFETCH_BYTES = 2048 };

/* Converts `count` elements. The buffers may have any alignment and must not overlap. */
typedef void cast_kernel(const uint8_t *in, uint8_t *out, size_t count);

struct cast {
    cast_kernel *run; /* NULL when the bytes stay as they are. */
    size_t in_size;   /* Bytes per element, when `run` is set. */
    size_t out_size;
};

/* The fastest kernel that this processor runs. The types must be equal or both castable.
 * `flags` are the stored tensor's: TENSOR_WIDE_BF16 is narrowed even when the types are equal. */
struct cast cast_choose(enum dtype from, uint32_t flags, enum dtype to);
/* The same results with no vector instructions. */
struct cast cast_choose_portable(enum dtype from, uint32_t flags, enum dtype to);

#endif
