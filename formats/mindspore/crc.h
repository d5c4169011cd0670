/* zlib's CRC-32, and the rule by which MindSpore applies it to a safetensors file.
 * A .ckpt file's sum is simply that of every byte before the trailer; see ckpt.h. */
#ifndef FORMATS_MINDSPORE_CRC_H
#define FORMATS_MINDSPORE_CRC_H

#include <stddef.h>
#include <stdint.h>

#include "base/tensor.h"

/* The sum of no bytes is 0. */
uint32_t crc_add(uint32_t crc, const void *data, size_t size);
/* As crc_add of `count` zero bytes, in logarithmic time. */
uint32_t crc_add_zeros(uint32_t crc, uint64_t count);
/* The sum of two runs end to end, from the sum of each. */
uint32_t crc_combine(uint32_t first, uint32_t second, uint64_t second_size);

/* What the safetensors rule needs of one tensor's bytes. A zeroed one is ready. */
struct crc_part {
    uint64_t size;
    uint64_t first_bytes; /* Up to eight, little-endian. */
    uint32_t crc;
};

/* Takes the tensor's next bytes. */
void crc_part_add(struct crc_part *part, const void *data, size_t size);
/* The `crc_num` of a file of these tensors, in any order; parts[i] saw all of tensors[i]. The rule
 * counts an integer scalar as that many zero bytes, so a negative one is ERROR_IMPOSSIBLE. */
int crc_of_safetensors(const struct tensor *tensors, const struct crc_part *parts, size_t count,
                       uint32_t *out, struct error *err);

#endif
