#include "formats/mindspore/crc.h"

#include <libdeflate.h>
#include <string.h>

#include "base/mem.h"

/* A sum is a polynomial over GF(2), with x^0 in the top bit. Feeding it a zero byte multiplies it
 * by x^8, modulo the generator. libdeflate sums bytes, but has nothing for that arithmetic. */
#define GENERATOR 0xedb88320U
#define X_TO_THE_0 0x80000000U

static uint32_t multiply(uint32_t a, uint32_t b)
{
    uint32_t product = 0;

    for (; a != 0; a <<= 1) {
        product ^= a & X_TO_THE_0 ? b : 0;
        b = b >> 1 ^ (b & 1 ? GENERATOR : 0);
    }
    return product;
}

static uint32_t shift(uint32_t polynomial, uint64_t bytes)
{
    for (uint32_t power = X_TO_THE_0 >> 8; bytes > 0; bytes >>= 1) {
        if (bytes & 1)
            polynomial = multiply(polynomial, power);
        power = multiply(power, power);
    }
    return polynomial;
}

uint32_t crc_add(uint32_t crc, const void *data, size_t size)
{
    /* Given NULL, libdeflate starts again from 0. */
    return size > 0 ? libdeflate_crc32(crc, data, size) : crc;
}

uint32_t crc_add_zeros(uint32_t crc, uint64_t count)
{
    return ~shift(~crc, count);
}

uint32_t crc_combine(uint32_t first, uint32_t second, uint64_t second_size)
{
    return shift(first, second_size) ^ second;
}

void crc_part_add(struct crc_part *part, const void *data, size_t size)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < size && part->size + i < sizeof part->first_bytes; i++)
        part->first_bytes |= (uint64_t)bytes[i] << 8 * (part->size + i);
    part->crc = crc_add(part->crc, data, size);
    part->size += size;
}

static bool is_signed(enum dtype dtype)
{
    return dtype == DTYPE_I8 || dtype == DTYPE_I16 || dtype == DTYPE_I32 || dtype == DTYPE_I64;
}

static bool is_unsigned(enum dtype dtype)
{
    return dtype == DTYPE_U8 || dtype == DTYPE_U16 || dtype == DTYPE_U32 || dtype == DTYPE_U64;
}

static int add_tensor(uint32_t *crc, const struct tensor *tensor, const struct crc_part *part,
                      struct error *err)
{
    *crc = crc_add(*crc, tensor->name, strlen(tensor->name));
    if (tensor->shape.ndim > 0 || !(is_signed(tensor->dtype) || is_unsigned(tensor->dtype))) {
        *crc = crc_combine(*crc, part->crc, part->size);
        return 0;
    }
    /* MindSpore calls Python's bytes() on each array, which takes an integer for a length. */
    if (is_signed(tensor->dtype) && part->first_bytes >> (dtype_bits(tensor->dtype) - 1))
        return error_set(err, ERROR_IMPOSSIBLE,
                         "tensor '%s' is a negative integer scalar, for which MindSpore's "
                         "safetensors CRC is not defined; ask for .ckpt, or leave it out with "
                         "exclude=",
                         tensor->name);
    *crc = crc_add_zeros(*crc, part->first_bytes);
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    const struct tensor *const *first = a, *const *second = b;

    return strcmp((*first)->name, (*second)->name);
}

int crc_of_safetensors(const struct tensor *tensors, const struct crc_part *parts, size_t count,
                       uint32_t *out, struct error *err)
{
    const struct tensor **sorted = mem_alloc(count, sizeof *sorted, err);
    uint32_t crc = 0;
    int rc = 0;

    if (!sorted)
        return -1;
    for (size_t i = 0; i < count; i++)
        sorted[i] = &tensors[i];
    qsort(sorted, count, sizeof *sorted, compare_names);
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = add_tensor(&crc, sorted[i], &parts[sorted[i] - tensors], err);
    mem_free(sorted);
    if (rc == 0)
        *out = crc;
    return rc;
}
