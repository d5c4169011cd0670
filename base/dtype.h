/* Element types, named as in safetensors. The numbers are stored: add at the end only. */
#ifndef BASE_DTYPE_H
#define BASE_DTYPE_H

#include <stdbool.h>

enum dtype {
    DTYPE_NONE,
    DTYPE_BOOL,
    DTYPE_U8,
    DTYPE_I8,
    DTYPE_U16,
    DTYPE_I16,
    DTYPE_U32,
    DTYPE_I32,
    DTYPE_U64,
    DTYPE_I64,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_F32,
    DTYPE_F64,
    DTYPE_C64,
    DTYPE_F8_E4M3,
    DTYPE_F8_E5M2,
    DTYPE_F8_E8M0,
    DTYPE_F8_E4M3FNUZ,
    DTYPE_F8_E5M2FNUZ,
    DTYPE_F6_E2M3,
    DTYPE_F6_E3M2,
    DTYPE_F4,
    /* Only .ckpt holds the rest. */
    DTYPE_C128,
    DTYPE_HIF8,
    DTYPE_STR, /* Shape []; the bytes are UTF-32LE, of any length. */
    DTYPE_COUNT,
};

const char *dtype_name(enum dtype dtype);
/* Bits per element: 4 and 6 occur. A string has 0. */
unsigned dtype_bits(enum dtype dtype);
/* The inverse of dtype_name; DTYPE_NONE if there is none such. */
enum dtype dtype_from_name(const char *name);
/* As users type it: any letter case, and also float32, bfloat16, fp16, half and the like. */
enum dtype dtype_from_alias(const char *text);
/* F64, F32, F16 and BF16: the types that a view can cast between. */
bool dtype_is_castable(enum dtype dtype);

#endif
