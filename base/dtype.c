#include "base/dtype.h"

#include <string.h>
#include <strings.h>

static const struct {
    const char *name;
    unsigned bits;
    const char *aliases[3];
} DTYPES[DTYPE_COUNT] = {
    [DTYPE_NONE] = {"NONE", 0, {0}},
    [DTYPE_BOOL] = {"BOOL", 8, {0}},
    [DTYPE_U8] = {"U8", 8, {"uint8"}},
    [DTYPE_I8] = {"I8", 8, {"int8"}},
    [DTYPE_U16] = {"U16", 16, {"uint16"}},
    [DTYPE_I16] = {"I16", 16, {"int16"}},
    [DTYPE_U32] = {"U32", 32, {"uint32"}},
    [DTYPE_I32] = {"I32", 32, {"int32"}},
    [DTYPE_U64] = {"U64", 64, {"uint64"}},
    [DTYPE_I64] = {"I64", 64, {"int64"}},
    [DTYPE_F16] = {"F16", 16, {"float16", "fp16", "half"}},
    [DTYPE_BF16] = {"BF16", 16, {"bfloat16"}},
    [DTYPE_F32] = {"F32", 32, {"float32", "fp32"}},
    [DTYPE_F64] = {"F64", 64, {"float64", "fp64", "double"}},
    [DTYPE_C64] = {"C64", 64, {"complex64"}},
    [DTYPE_F8_E4M3] = {"F8_E4M3", 8, {"float8_e4m3fn"}},
    [DTYPE_F8_E5M2] = {"F8_E5M2", 8, {"float8_e5m2"}},
    [DTYPE_F8_E8M0] = {"F8_E8M0", 8, {0}},
    [DTYPE_F8_E4M3FNUZ] = {"F8_E4M3FNUZ", 8, {0}},
    [DTYPE_F8_E5M2FNUZ] = {"F8_E5M2FNUZ", 8, {0}},
    [DTYPE_F6_E2M3] = {"F6_E2M3", 6, {0}},
    [DTYPE_F6_E3M2] = {"F6_E3M2", 6, {0}},
    [DTYPE_F4] = {"F4", 4, {0}},
    [DTYPE_C128] = {"C128", 128, {"complex128"}},
    [DTYPE_HIF8] = {"HIF8", 8, {"hifloat8"}},
    [DTYPE_STR] = {"STR", 0, {0}},
};

const char *dtype_name(enum dtype dtype)
{
    return DTYPES[dtype].name;
}

unsigned dtype_bits(enum dtype dtype)
{
    return DTYPES[dtype].bits;
}

enum dtype dtype_from_name(const char *name)
{
    for (enum dtype dtype = DTYPE_BOOL; dtype < DTYPE_COUNT; dtype++) {
        if (strcmp(name, DTYPES[dtype].name) == 0)
            return dtype;
    }
    return DTYPE_NONE;
}

enum dtype dtype_from_alias(const char *text)
{
    for (enum dtype dtype = DTYPE_BOOL; dtype < DTYPE_COUNT; dtype++) {
        if (strcasecmp(text, DTYPES[dtype].name) == 0)
            return dtype;
        for (size_t i = 0; i < 3 && DTYPES[dtype].aliases[i]; i++) {
            if (strcasecmp(text, DTYPES[dtype].aliases[i]) == 0)
                return dtype;
        }
    }
    return DTYPE_NONE;
}

bool dtype_is_castable(enum dtype dtype)
{
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16 || dtype == DTYPE_F32 || dtype == DTYPE_F64;
}
