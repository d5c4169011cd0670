/* A share written as one .ckpt or safetensors file. */
#ifndef CHECKPOINT_EXPORT_WEIGHTS_FILE_H
#define CHECKPOINT_EXPORT_WEIGHTS_FILE_H

#include "checkpoint/export/byte_source.h"
#include "checkpoint/plan/tensor_set.h"

/* Takes over the share, even on failure, and borrows the recipe, whose crc= and output key it
 * obeys. A checksum is computed by the first read that needs it, so HEAD stays cheap. */
int weights_file_open(const struct view_inputs *inputs, struct tensor_set *set,
                      enum view_format format, struct byte_source **out, struct error *err);

/* "safetensors" or "ckpt". */
const char *weights_file_extension(enum view_format format);

#endif
