/* One tensor of a view, or a slice of it, as raw bytes or as an .npy file. */
#ifndef CHECKPOINT_EXPORT_FILES_TENSOR_H
#define CHECKPOINT_EXPORT_FILES_TENSOR_H

#include "checkpoint/export/byte_source.h"
#include "checkpoint/plan/inputs.h"

/* The recipe has no model yet; the content borrows it. *tensor describes what is delivered and
 * lasts as long as the content. */
int tensor_file_open(struct view_inputs *inputs, struct byte_source **out, struct tensor *tensor,
                     struct error *err);

#endif
