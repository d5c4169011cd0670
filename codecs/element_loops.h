/* The kernels that treat every element alike, as plain loops. Each set of kernels includes this
 * file, with LOOP defined as its functions' attributes, and the compiler writes the vector code. */
#include <string.h>

#include "codecs/kernels.h"

#define EACH_BYTE(byte)                                                                            \
    _Pragma("GCC unroll 8") for (size_t byte = 0; (byte) < sizeof(WORD); (byte)++)
/* No turn of such a loop touches the bytes of another, which the compiler cannot know. */
#ifdef __clang__
#define EACH_ELEMENT(i, count) for (size_t i = 0; (i) < (count); (i)++)
#else
#define EACH_ELEMENT(i, count) _Pragma("GCC ivdep") for (size_t i = 0; (i) < (count); (i)++)
#endif

#define WORD uint8_t
#define LOW_BITS 0
#define OF_WIDTH(name) name##_1
#include "codecs/width_loops.h"

#define WORD uint16_t
#define LOW_BITS 0
#define OF_WIDTH(name) name##_2
#include "codecs/width_loops.h"

#define WORD uint32_t
#define LOW_BITS 16
#define OF_WIDTH(name) name##_4
#include "codecs/width_loops.h"

#define WORD uint64_t
#define LOW_BITS 48
#define OF_WIDTH(name) name##_8
#include "codecs/width_loops.h"

#define BY_WIDTH(block, name)                                                                      \
    ((block)->element.width == 1   ? name##_1                                                      \
     : (block)->element.width == 2 ? name##_2                                                      \
     : (block)->element.width == 4 ? name##_4                                                      \
                                   : name##_8)

static void split(const struct block *block, const uint8_t *plain, uint8_t *const *planes)
{
    BY_WIDTH(block, split)(block, plain, planes);
}

static void join(const struct block *block, const uint8_t *const *planes, uint8_t *out)
{
    BY_WIDTH(block, join)(block, planes, out);
}

static void subtract(const struct block *block, const uint8_t *plain, uint8_t *const *planes)
{
    BY_WIDTH(block, subtract)(block, plain, planes);
}

static void add(const struct block *block, const uint8_t *const *planes, uint8_t *out)
{
    BY_WIDTH(block, add)(block, planes, out);
}

static void find_groups(const struct block *block, uint16_t first_exponent, uint8_t *groups)
{
    uint16_t scale = (uint16_t)(0x8000U >> block->element.exponent_shift);

    BY_WIDTH(block, find_groups)(block, scale, (int16_t)first_exponent, groups);
}
