/* Writes the framing of MindSpore's .ckpt files. A file is its tensors' records and nothing else:
 *
 *     for each record r < ckpt_record_count(tensor):
 *         ckpt_record_header(out, tensor, r), then the bytes of ckpt_record_span(tensor, r)
 *
 * with an optional trailer after the last. An opaque tensor's bytes are records already: it has
 * one record with an empty header, and keeps the name that is written inside it. */
#ifndef FORMATS_MINDSPORE_CKPT_H
#define FORMATS_MINDSPORE_CKPT_H

#include <stdint.h>

#include "base/buffer.h"
#include "base/tensor.h"

enum {
    CKPT_RECORD_DATA = 512 << 20, /* MindSpore starts a new record after this many bytes. */
    CKPT_TRAILER_SIZE = 17,
};

#define CKPT_TRAILER_MARK "crc_num"

/* A part of a tensor's bytes. */
struct ckpt_span {
    uint64_t offset, size;
};

/* The inverse; DTYPE_NONE if the name is unknown. Adds TENSOR_INT4 to *flags where it applies. */
enum dtype ckpt_type_parse(struct bytes name, uint32_t *flags);

/* ERROR_IMPOSSIBLE, naming the tensor and pointing to exclude=, if the format cannot express it:
 * a dtype that it lacks, or the shape [0], which MindSpore would load as a scalar. */
int ckpt_check_tensor(const struct tensor *tensor, struct error *err);

/* These take a tensor that passed the check. The count is at least 1. */
uint64_t ckpt_record_count(const struct tensor *tensor);
struct ckpt_span ckpt_record_span(const struct tensor *tensor, uint64_t record);
int ckpt_record_header(struct buffer *out, const struct tensor *tensor, uint64_t record,
                       struct error *err);

/* `crc` is crc_add over every byte before the trailer. */
void ckpt_trailer(uint32_t crc, uint8_t out[CKPT_TRAILER_SIZE]);

#endif
