/* The loops of the codecs. Every set of kernels gives the same results.
 *
 * Elements and planes are read and written exactly, at any alignment. A "packed" run is one whose
 * length depends on the data: it needs room for `count` and KERNEL_SLACK bytes, which a kernel may
 * read or spoil. Buffers do not overlap unless a comment says so. */
#ifndef CODECS_KERNELS_H
#define CODECS_KERNELS_H

#include "codecs/format.h"

enum { KERNEL_SLACK = 64 };

struct kernels {
    /* Between elements and their planes. */
    void (*split)(const struct block *block, const uint8_t *plain, uint8_t *const *planes);
    void (*join)(const struct block *block, const uint8_t *const *planes, uint8_t *out);
    /* Between elements and the planes of their differences. `out` may be the base. */
    void (*subtract)(const struct block *block, const uint8_t *plain, uint8_t *const *planes);
    void (*add)(const struct block *block, const uint8_t *const *planes, uint8_t *out);
    /* Lists the elements that differ from the base, and returns their number. It stops when it has
     * more than `most`, and needs room for KERNEL_SLACK more. */
    size_t (*find_changes)(const struct block *block, const uint8_t *plain, size_t most,
                           uint32_t *positions);
    /* The group of each element of the base, as grouped.h defines it. */
    void (*find_groups)(const struct block *block, uint16_t first_exponent, uint8_t *groups);

    /* Between bytes and one packed run for each group. Both advance the pointers of `runs`. */
    void (*deal)(const uint8_t *bytes, const uint8_t *groups, size_t count, uint8_t **runs);
    void (*collect)(const uint8_t **runs, const uint8_t *groups, size_t count, uint8_t *bytes);
    /* Between the pairs of two planes and symbols, which take the place of `low`. The pairs that
     * escape go to two packed runs. Both return the number of those. */
    size_t (*escape)(uint8_t *low, const uint8_t *high, size_t count, uint8_t *escaped_low,
                     uint8_t *escaped_high);
    size_t (*unescape)(const uint8_t *escaped_low, const uint8_t *escaped_high, size_t count,
                       uint8_t *low, uint8_t *high);
    /* Between bytes and a bitmap with a packed run of those that are not zero. The bitmap needs
     * KERNEL_SLACK too. Both return the length of the run. */
    size_t (*drop_zeros)(const uint8_t *bytes, size_t count, uint8_t *bitmap, uint8_t *others);
    size_t (*restore_zeros)(const uint8_t *bitmap, const uint8_t *others, size_t count,
                            uint8_t *bytes);
};

extern const struct kernels kernels_portable;
/* NULL if this processor lacks AVX-512 with VBMI2. */
const struct kernels *kernels_avx512(void);

#endif
