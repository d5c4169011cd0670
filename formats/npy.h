/* Writes the header of numpy's .npy files. The tensor's bytes follow it unchanged. */
#ifndef FORMATS_NPY_H
#define FORMATS_NPY_H

#include "base/buffer.h"
#include "base/tensor.h"

/* A string becomes a scalar of numpy's UTF-32 type. What numpy has no type for, such as BF16 or an
 * opaque tensor, is ERROR_IMPOSSIBLE with the way out. */
int npy_header(struct buffer *out, const struct tensor *tensor, struct error *err);

#endif
