/* Writes safetensors headers that both the reference reader and MindSpore load.
 * A file is the header, then each tensor's bytes in the header's order, with nothing between. */
#ifndef FORMATS_SAFETENSORS_SAFETENSORS_H
#define FORMATS_SAFETENSORS_SAFETENSORS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/tensor.h"

#define SAFETENSORS_METADATA "__metadata__"
#define SAFETENSORS_CRC_KEY "crc_num"
#define SAFETENSORS_INT4_MARK "Int4"

struct safetensors_pair {
    struct bytes key, value; /* UTF-8. */
};

struct safetensors_contents {
    const struct tensor *tensors; /* Checked, in the order of safetensors_compare, none repeated. */
    size_t tensor_count;
    /* Of entries with one key, the first is written. Left out are "crc_num", which would be stale,
     * and a key that names a tensor, which MindSpore would take for its type. */
    const struct safetensors_pair *metadata;
    size_t metadata_count;
    bool has_crc;
    /* Puts a space after the sum, which no other writer does. MindSpore copies a file's metadata
     * into the files that it makes from it, so a key could not serve as the mark. */
    bool marks_crc;
    uint32_t crc; /* From crc_of_safetensors. The header's size does not depend on its value. */
};

bool safetensors_has_dtype(enum dtype dtype);
/* ERROR_IMPOSSIBLE, naming the tensor and pointing to exclude=, if the format cannot hold it. That
 * includes strings, which the caller passes as metadata, and TENSOR_WIDE_BF16, which it narrows. */
int safetensors_check_tensor(const struct tensor *tensor, struct error *err);
/* Wider elements first, then by name: the order in which every tensor is aligned to its width. */
int safetensors_compare(const struct tensor *a, const struct tensor *b);

/* Appends the length and the JSON, padded to a multiple of 8 bytes. TENSOR_INT4 gets MindSpore's
 * mark. A header past the format's limit is ERROR_IMPOSSIBLE. */
int safetensors_header(struct buffer *out, const struct safetensors_contents *contents,
                       struct error *err);

#endif
